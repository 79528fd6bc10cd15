"""Works out how a picture must be turned to stand upright, and how a mask follows its photo."""

from collections.abc import Sequence
from typing import NamedTuple

from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

UPRIGHT = 1
TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""Gives the move that undoes each EXIF orientation."""
_SIDEWAYS = (5, 6, 7, 8)

_ASSUMED = (
    "were turned as the EXIF data turns their photos. Their shape is the same either way, so it cannot be known "
    "whether they were upright already"
)
_UNKNOWN = "were not turned, since it cannot be known how they lie on their photos, which the EXIF data turns"


class Pose(NamedTuple):
    """Holds the size at which a picture is stored, and its EXIF orientation."""

    size: tuple[int, int]
    orientation: int

    @property
    def upright_size(self) -> tuple[int, int]:
        width, height = self.size
        return (height, width) if self.orientation in _SIDEWAYS else (width, height)


def pose_of(picture: Image.Image) -> Pose:
    orientation = picture.getexif().get(ExifTags.Base.Orientation)
    size = picture.size
    if isinstance(picture, TiffImagePlugin.TiffImageFile):  # Pillow gives the upright size of a TIFF.
        size = picture.tag_v2[ExifTags.Base.ImageWidth], picture.tag_v2[ExifTags.Base.ImageLength]
    return Pose(size, int(orientation) if orientation in TRANSPOSES else UPRIGHT)


def turn_upright(picture: Image.Image, turn: int) -> Image.Image:
    """Returns a copy that is turned by its own EXIF data, and by the orientation `turn` that a mask takes over."""
    upright = ImageOps.exif_transpose(picture)
    return upright if turn == UPRIGHT else upright.transpose(TRANSPOSES[turn])


def follow_photos(mask: Pose, photos: Sequence[Pose]) -> tuple[int, str]:
    """Returns the orientation that a mask takes from its photos, and the doubt about that, if there is any."""
    if mask.orientation != UPRIGHT or all(photo.orientation == UPRIGHT for photo in photos):
        return UPRIGHT, ""
    orientations = set()
    doubt = ""
    for photo in photos:
        fits_stored, fits_upright = _same_shape(mask.size, photo.size), _same_shape(mask.size, photo.upright_size)
        if fits_stored:
            orientations.add(photo.orientation)
        elif fits_upright:
            orientations.add(UPRIGHT)
        if fits_stored and fits_upright and photo.orientation != UPRIGHT:
            doubt = _ASSUMED
    if len(orientations) != 1:
        return UPRIGHT, _UNKNOWN
    return orientations.pop(), doubt


def _same_shape(mask: tuple[int, int], photo: tuple[int, int]) -> bool:
    """Says whether one size is the other at some scale, but for the rounding to whole pixels."""
    if sorted(mask) == sorted(photo):
        return mask == photo
    return abs(mask[0] * photo[1] - mask[1] * photo[0]) < max(*mask, *photo)
