"""Tensor parallelism: torchrun --nproc-per-node 4 pipelines/tensor_parallel.py DATASET

Ranks that hold parts of one model need the same batches, so the reader gets the data-parallel rank.
"""

import os
import sys

import torch
from torch.distributed.device_mesh import init_device_mesh

from aiinfra_data import ShardReader
from aiinfra_data.torch import ShardLoader

TENSOR_PARALLEL = 2

if __name__ == "__main__":
    shape = (int(os.environ["WORLD_SIZE"]) // TENSOR_PARALLEL, TENSOR_PARALLEL)
    mesh = init_device_mesh("cuda" if torch.cuda.is_available() else "cpu", shape, mesh_dim_names=("data", "tensor"))
    reader = ShardReader(sys.argv[1], split="train", rank=mesh["data"].get_local_rank(), world_size=mesh["data"].size())
    keys = [key for batch in ShardLoader(reader, 8, num_workers=1) for key in batch["__key__"]]
    print(f"rank {mesh.get_rank()}: {len(keys)} samples, starting with {keys[0]}\n", end="")
    torch.distributed.destroy_process_group()
