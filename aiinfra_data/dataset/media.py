"""Tells which files are pictures, sound or video, and which fields are masks."""

import re
from functools import lru_cache

_EXTENSIONS = {
    "image": "jpg jpeg jpe jfif png bmp gif tif tiff webp ppm pgm pbm pnm jp2 avif heic heif jxl exr",
    "audio": "wav mp3 flac ogg oga opus m4a aac aif aiff wma au sph",
    "video": "mp4 m4v avi mov mkv webm mpg mpeg wmv flv",
}
_MEDIA = {extension: media for media, extensions in _EXTENSIONS.items() for extension in extensions.split()}
_SPELLINGS = {"jpeg": "jpg", "jpe": "jpg", "jfif": "jpg"}  # timm, for one, knows only `jpg`.
# `gt` and `target` are missing on purpose: in denoising and super-resolution they are photos.
_MASK_WORD = re.compile(r"(mask|seg|segmap|segmentation|trimap|label|labelmap|annotation|semantic|panoptic)s?")
_SIGNATURES = re.compile(
    rb"(?P<jpg>\xff\xd8\xff)|(?P<png>\x89PNG\r\n\x1a\n)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)"
    rb"|(?P<tif>II\*\0|MM\0\*)|(?P<bmp>BM....\0\0\0\0)|(?P<wav>RIFF....WAVE)|(?P<flac>fLaC\0)",
    re.DOTALL,
)


def media_of(extension: str) -> str | None:
    """Returns "image", "audio", "video" or None."""
    return _MEDIA.get(extension.lower())


def usual_spelling(extension: str) -> str:
    return _SPELLINGS.get(extension.lower(), extension.lower())


def sniff_extension(data: bytes) -> str:
    """Returns the extension that a value's first bytes suggest, for values that come with no name."""
    match = _SIGNATURES.match(data)
    return match.lastgroup if match and match.lastgroup else "bin"


@lru_cache(maxsize=1024)
def is_named_as_mask(name: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return any(_MASK_WORD.fullmatch(word.lower()) for word in words)
