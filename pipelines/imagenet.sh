#!/usr/bin/env bash
# ImageNet to WebDataset shards in S3, to this node's NVMe, to DDP training. Run it again, and each step resumes.
#
#   pipelines/imagenet.sh /data/imagenet s3://data/imagenet /nvme/imagenet --model resnet50 --side 224 --epochs 90
#
# With no arguments it trains on samples/shapes, and a folder stands in for the bucket.
set -euo pipefail
here=$(dirname "$0")
source=${1:-$here/../samples/shapes}
remote=${2:-build/imagenet/bucket}
nvme=${3:-build/imagenet/nvme}

aiinfra-pack "$source" -o "$remote" --format wds --shard 128MB
aiinfra-stage "$remote" "$nvme"
torchrun --nproc-per-node "${RANKS:-2}" --master-addr 127.0.0.1 --master-port "${MASTER_PORT:-29500}" \
    "$here/train.py" "$nvme" "${@:4}"
