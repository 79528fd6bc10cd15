"""Reads a packed dataset back, as two ranks would: python samples/read.py build/shapes"""

import sys

from aiinfra_data import PackedDataset, ShardReader

data = PackedDataset(sys.argv[1], split="val")
first = data[0]
print(f"val: {len(data)} samples; {first['__key__']} is a {data.classes[first['label']]}")
for rank in range(2):
    reader = ShardReader(sys.argv[1], split="train", rank=rank, world_size=2)
    print(f"train, rank {rank}: {sum(1 for _ in reader)} samples from {', '.join(reader.shards)}")
