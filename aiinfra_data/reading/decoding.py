"""Offers a ready transform that decodes files."""

import io
import json
from collections.abc import Callable
from typing import Any

from aiinfra_data.dataset.fields import KEY, Sample, parse_npy
from aiinfra_data.dataset.media import media_of, sniff_extension
from aiinfra_data.errors import SourceError

_PHOTOS = ("image", "jpg", "jpeg")
_PARSERS: dict[str, Callable[[bytes], Any]] = {
    "json": json.loads,
    "txt": lambda data: data.decode("utf-8-sig"),
    "cls": int,
}


def decode(sample: Sample) -> Sample:
    """Returns a copy of `sample`, a dict as a reader yields it, with its files decoded.

    Pictures become PIL images, and `json`, `txt`, `cls` and .npy files become their content. The rest stays as it is.
    The fields `image`, `jpg` and `jpeg` are converted to RGB; others, such as masks, keep their mode.
    """
    decoded = dict(sample)
    for name, value in sample.items():
        if isinstance(value, bytes):
            try:
                decoded[name] = _decode_value(name.rpartition(".")[2], value)
            except (OSError, ValueError, SyntaxError) as error:
                raise SourceError(
                    f"Cannot decode the field {name} of {sample.get(KEY)}: {error}.",
                    "It was packed like this. `aiinfra-pack --check-images` finds broken pictures.",
                ) from None
    return decoded


def _decode_value(name: str, data: bytes) -> Any:
    if name in _PARSERS:
        return _PARSERS[name](data)
    if data.startswith(b"\x93NUMPY"):
        return parse_npy(data)
    if name == "image" or "image" in (media_of(name), media_of(sniff_extension(data))):
        from PIL import Image

        picture = Image.open(io.BytesIO(data))
        picture.load()
        return picture.convert("RGB") if name in _PHOTOS and picture.mode != "RGB" else picture
    return data
