#!/usr/bin/env bash
# Stages each node's share to its own disk, then trains. From the project's root:
#
#   sbatch pipelines/stage_and_train.sbatch s3://data/imagenet /nvme/imagenet --model resnet50 --side 224
#
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
set -euo pipefail

# A node may still hold another part, from an earlier job: --overwrite replaces that, and keeps what is right.
srun aiinfra-stage "$1" "$2" --part auto --overwrite

export MASTER_ADDR=${MASTER_ADDR:-$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)}
srun bash -c 'exec torchrun --nnodes "$SLURM_NNODES" --node-rank "$SLURM_NODEID" --nproc-per-node "${RANKS:-gpu}" \
    --master-addr "$MASTER_ADDR" --master-port "${MASTER_PORT:-29500}" "$@"' - pipelines/train.py "${@:2}"
