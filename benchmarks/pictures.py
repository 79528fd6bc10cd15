"""Draws a class tree of seeded JPEGs that cost as much to decode as ImageNet's photos.

A thousand real ones had a mean of 106 KB and 182,000 pixels, and a median of 500 x 375. Of those, 88% had no chroma
subsampling and 2% were progressive.
"""

import statistics
from pathlib import Path

import numpy as np
from PIL import Image, JpegImagePlugin

PICTURES = 4000
_CLASSES = 20
_TEXTURE_SIDE = 1024
_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")

# The share of pictures that have each long side, each ratio of the short side to it, and each JPEG quality.
_LONG_SIDES = {160: 0.035, 250: 0.04, 320: 0.035, 400: 0.04, 500: 0.81, 640: 0.023, 800: 0.01, 1024: 0.005, 2048: 0.002}
_ASPECTS = {0.666: 0.31, 0.75: 0.56, 0.85: 0.08, 1.0: 0.05}
_QUALITIES = {75: 0.12, 85: 0.1, 90: 0.12, 96: 0.66}


def draw_pictures(root: Path, count: int) -> None:
    generator = np.random.default_rng(0)
    textures = [_texture(generator, slope) for slope in (0.9, 1.0, 1.1, 1.2)]
    for number in range(count):
        long_side = _choose(generator, _LONG_SIDES)
        short_side = round(long_side * _choose(generator, _ASPECTS))
        upright = generator.random() < 0.22
        size = (short_side, long_side) if upright else (long_side, short_side)
        path = root / f"n{number % _CLASSES:08d}" / f"{number}.JPEG"
        path.parent.mkdir(parents=True, exist_ok=True)
        _picture(generator, textures[number % len(textures)], size).save(
            path,
            quality=_choose(generator, _QUALITIES),
            subsampling="4:4:4" if generator.random() < 0.88 else "4:2:0",
            progressive=bool(generator.random() < 0.02),
            optimize=True,
        )


def find_pictures(root: Path) -> list[Path]:
    """Returns the files that ImageFolder would take from a class tree."""
    return [path for folder in root.glob("*/") for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES]


def describe(paths: list[Path]) -> str:
    """Returns the figures of any pictures, to compare with ImageNet's."""
    sizes = []
    full_chroma = progressive = 0
    for path in paths:
        with Image.open(path) as picture:
            sizes.append(picture.size)
            full_chroma += picture.format == "JPEG" and JpegImagePlugin.get_sampling(picture) == 0
            progressive += "progressive" in picture.info
    kilobytes = statistics.mean(path.stat().st_size for path in paths) / 1000
    pixels = statistics.mean(width * height for width, height in sizes)
    width, height = (statistics.median_low(sides) for sides in zip(*sizes, strict=True))
    return (
        f"{len(paths):,} pictures: a mean of {kilobytes:.0f} KB and {pixels:,.0f} pixels, "
        f"a median of {width} x {height}, {full_chroma / len(paths):.0%} with no chroma subsampling, "
        f"{progressive / len(paths):.0%} progressive"
    )


def _choose(generator: np.random.Generator, shares: dict) -> float:
    return generator.choice(list(shares), p=list(shares.values())).item()


def _texture(generator: np.random.Generator, slope: float) -> np.ndarray:
    """Returns coloured noise that tiles. Its amplitude falls as 1 / frequency**slope, as that of photos does."""
    frequency = np.hypot(np.fft.fftfreq(_TEXTURE_SIDE)[:, None], np.fft.rfftfreq(_TEXTURE_SIDE))
    amplitude = np.maximum(frequency, 1 / 128) ** -slope
    noise = np.fft.irfft2(np.fft.rfft2(generator.standard_normal((4, _TEXTURE_SIDE, _TEXTURE_SIDE))) * amplitude)
    brightness, *tints = noise / noise.std()
    return np.stack([brightness + 0.3 * tint for tint in tints], axis=-1).astype(np.float32)


def _picture(generator: np.random.Generator, texture: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """Returns smooth colours, with texture on objects that have sharp outlines and little of it elsewhere."""
    width, height = size
    rows = generator.integers(_TEXTURE_SIDE) + np.arange(height)
    columns = generator.integers(_TEXTURE_SIDE) + np.arange(width)
    detail = texture.take(rows, axis=0, mode="wrap").take(columns, axis=1, mode="wrap")

    colours = generator.integers(60, 170, (3, 4, 1)) + generator.integers(-30, 30, (3, 4, 3))
    background = Image.fromarray(colours.astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)
    relief = Image.fromarray(generator.standard_normal((6, 8), np.float32)).resize(size, Image.Resampling.BICUBIC)
    busy = (np.asarray(relief) > generator.normal(0, 0.5))[..., None]

    contrast = np.float32(generator.lognormal(np.log(32), 0.35))
    pixels = np.asarray(background) + np.where(busy, detail * contrast + 25, detail * (contrast / 6))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
