"""Offers a ready transform that decodes files."""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

from aiinfra_data.dataset.fields import KEY, Sample, parse_npy
from aiinfra_data.dataset.media import is_named_as_mask, media_of, sniff_extension
from aiinfra_data.errors import SourceError

_PHOTOS = ("image", "jpg", "jpeg")
_PARSERS: dict[str, Callable[[bytes], Any]] = {
    "json": json.loads,
    "txt": lambda data: data.decode("utf-8-sig"),
    "cls": int,
}


def decode(sample: Sample, *, upright: bool = False) -> Sample:
    """Returns a copy of `sample`, a dict as a reader yields it, with its files decoded.

    Pictures become PIL images, and `json`, `txt`, `cls` and .npy files become their content. The rest stays as it is.
    Each file of a list is decoded in the same way.
    The fields `image`, `jpg` and `jpeg` are converted to RGB, and scaled to 8 bits if they have more. Others, such as
    masks, keep their mode and their values.

    With `upright`, each picture is turned as its EXIF data says, and a mask is turned with its photo.
    """
    decoded = _decode_files(sample, upright)
    lists = {name: value for name, value in sample.items() if type(value) is list and value and type(value[0]) is bytes}
    if lists:
        # The files at one position are decoded together, so that a frame's mask is turned with it.
        positions = [
            _decode_files({KEY: f"{sample.get(KEY)}, item {number}", **dict(zip(lists, files, strict=True))}, upright)
            for number, files in enumerate(zip_longest(*lists.values()))
        ]
        decoded |= {name: [each[name] for each in positions[: len(files)]] for name, files in lists.items()}
    return decoded


def _decode_files(sample: Sample, upright: bool) -> Sample:
    decoded, pictures = dict(sample), {}
    for name, value in sample.items():
        if isinstance(value, bytes):
            ending = _ending(name)
            with _explained(sample, name):
                if ending in _PARSERS:
                    decoded[name] = _PARSERS[ending](value)
                elif value.startswith(b"\x93NUMPY"):
                    decoded[name] = parse_npy(value)
                elif ending == "image" or "image" in (media_of(ending), media_of(sniff_extension(value))):
                    pictures[name] = value
    return decoded | _decode_pictures(sample, pictures, upright) if pictures else decoded


def _decode_pictures(sample: Sample, files: dict[str, bytes], upright: bool) -> Sample:
    # Samples with no pictures need not import Pillow.
    from PIL import Image

    from aiinfra_data.dataset.pictures import to_rgb
    from aiinfra_data.dataset.turning import UPRIGHT, follow_photos, pose_of, turn_upright

    pictures: dict[str, Image.Image] = {}
    photos, masks = {}, {}
    for name, data in files.items():
        with _explained(sample, name):
            picture: Image.Image = Image.open(io.BytesIO(data))
            pictures[name] = picture
            if upright:
                pose = pose_of(picture)
                is_from_camera = picture.format in ("JPEG", "MPO") or pose.orientation != UPRIGHT
                if not is_named_as_mask(name) and (is_from_camera or _ending(name) in _PHOTOS):
                    photos[name] = pose
                else:
                    masks[name] = pose
    for name, picture in pictures.items():
        with _explained(sample, name):
            picture.load()
            if upright:
                turn, _ = follow_photos(masks[name], list(photos.values())) if name in masks else (UPRIGHT, "")
                picture = turn_upright(picture, turn)
            pictures[name] = to_rgb(picture) if _ending(name) in _PHOTOS else picture
    return pictures


def _ending(field: str) -> str:
    return field.rpartition(".")[2]


@contextmanager
def _explained(sample: Sample, field: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError) as error:
        raise SourceError(
            f"Cannot decode the field {field} of {sample.get(KEY)}: {error}.",
            "It was packed like this. `aiinfra-pack --check-images` finds broken pictures.",
        ) from None
