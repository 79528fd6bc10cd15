"""Offers transforms that decode and crop pictures, from their stored bytes to their place in a batch."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("aiinfra_data.vision needs torch: pip install torch", name="torch") from error

from aiinfra_data.vision.crops import CenterCrop, RandomResizedCrop
from aiinfra_data.vision.floats import normalize

__all__ = ["CenterCrop", "RandomResizedCrop", "normalize"]
