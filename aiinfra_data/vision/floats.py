"""Turns batches of bytes into the floats that a model takes."""

from collections.abc import Sequence
from functools import lru_cache

import torch

from aiinfra_data.errors import UsageError


def normalize(
    images: torch.Tensor,
    mean: Sequence[float] | float = (0.485, 0.456, 0.406),
    std: Sequence[float] | float = (0.229, 0.224, 0.225),
    dtype: torch.dtype = torch.float32,
) -> torch.Tensor:
    """Returns `(images / 255 - mean) / std`, as torchvision's `ToTensor` and `Normalize` do together.

    Call it after the batch has moved to the GPU, since bytes are a quarter of the size of floats.

    Args:
        images: A uint8 tensor of shape (batch, channels, height, width), or one picture without the batch.
        mean: The mean of each channel, from 0 to 1. The default is ImageNet's.
        std: The standard deviation of each channel, on the same scale. The default is ImageNet's.
        dtype: The type of the result.
    """
    if not isinstance(images, torch.Tensor) or images.dtype != torch.uint8:
        found = images.dtype if isinstance(images, torch.Tensor) else type(images).__name__
        raise UsageError(f"normalize takes a uint8 tensor, and got {found}.", "Call it once, on the cropped batch.")
    channels = images.shape[-3] if images.ndim >= 3 else 0
    mean, std = ([each] * channels if isinstance(each, int | float) else each for each in (mean, std))
    if not channels or not channels == len(mean) == len(std) or not all(std):
        raise UsageError(
            f"The pictures have the shape {tuple(images.shape)}, the mean is {mean} and std is {std}.",
            "Give channels before height and width, and for each channel a mean and a std that is not 0.",
        )
    scale, shift = _scale_and_shift(tuple(map(float, mean)), tuple(map(float, std)), images.device)
    return images.float().mul_(scale).add_(shift).to(dtype)


@lru_cache(maxsize=16)
def _scale_and_shift(mean: tuple[float, ...], std: tuple[float, ...], device: torch.device) -> tuple[torch.Tensor, ...]:
    """They are kept, since each copy to a GPU would wait for the work that is queued there."""
    scale = [1 / (255 * deviation) for deviation in std]
    shift = [-centre / deviation for centre, deviation in zip(mean, std, strict=True)]
    return tuple(torch.tensor(each, dtype=torch.float32, device=device).view(-1, 1, 1) for each in (scale, shift))
