"""Offers the DataLoader for `ShardReader`."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("aiinfra_data.torch needs torch: pip install torch", name="torch") from error

from aiinfra_data.torch.collation import collate
from aiinfra_data.torch.loader import ShardLoader
from aiinfra_data.torch.stats import EpochStats

__all__ = ["EpochStats", "ShardLoader", "collate"]
