"""Checks, shrinks or decodes the pictures of one sample together, since a mask depends on its photo."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from aiinfra_data.dataset.manifest import Skip
from aiinfra_data.dataset.turning import UPRIGHT, Pose, follow_photos, pose_of
from aiinfra_data.sources.options import ImageOptions
from aiinfra_data.sources.steps.picture_files import BadPictureError, PictureFile
from aiinfra_data.sources.steps.pixels import to_pixels
from aiinfra_data.sources.steps.shrinking import CannotShrinkError, shrink, target_size

AS_PNG = "were written as PNG under their old names, since their own format would change their values"
_TURNED = "were turned upright by their EXIF data"
_WITHOUT_ARRAYS = f"{_TURNED}, while the arrays of their samples, such as masks, were not"


class Remark(NamedTuple):
    """Says what happened to a picture. The remarks with one text become one note, which begins with their count."""

    text: str
    field: str
    name: str


class BadFileError(Exception):
    def __init__(self, name: str, reason: str) -> None:
        self.file = Skip(name, reason)


class SamplePictures:
    """Opens the pictures of a sample, given each one's name and bytes by field. Use it within `pixel_limit`."""

    def __init__(self, sample: dict[str, tuple[str, bytes]], masks: frozenset[str], options: ImageOptions) -> None:
        self._masks, self._options = masks, options
        self._files: dict[str, PictureFile] = {}
        for field, (name, data) in sample.items():
            with _blaming(name):
                self._files[field] = PictureFile(data, name, options.max_pixels)

    def check(self, fields: Iterable[str]) -> None:
        for field in fields:
            with _blaming(self._files[field].name):
                self._files[field].check()

    def pose(self, field: str) -> Pose:
        """Returns how a picture is stored. Ask before `change`, which may decode it at a smaller size."""
        file = self._files[field]
        with _blaming(file.name), file.decoding():
            return pose_of(file.picture)

    def change(self, *, has_arrays: bool) -> tuple[dict[str, bytes], list[Remark]]:
        """Returns the pictures that change, by field, and the remarks. The sample's arrays cannot be turned along."""
        poses = {field: self.pose(field) for field in self._files}
        photos = [pose for field, pose in poses.items() if field not in self._masks]
        changed, remarks = {}, []
        for field, file in self._files.items():
            pose, is_mask = poses[field], field in self._masks
            turn, doubt = follow_photos(pose, photos) if is_mask else (UPRIGHT, "")
            texts = [doubt] if doubt else []
            if pose.orientation != UPRIGHT:
                texts.append(_WITHOUT_ARRAYS if has_arrays and not is_mask else _TURNED)
            if turn != UPRIGHT:
                pose = pose._replace(orientation=turn)
            size = target_size(pose.upright_size, self._options.resize)
            if self._options.pixels or size != pose.size or pose.orientation != UPRIGHT:
                try:
                    changed[field], losses = self._convert(file, size, is_mask=is_mask, turn=turn)
                except CannotShrinkError as reason:
                    # The sample's other pictures stay too, or a mask would not fit its photo any more.
                    others = ", and so were the other pictures of their samples" if len(self._files) > 1 else ""
                    text = f"were not resized, since {reason}. They were packed as they are{others}"
                    return {}, [Remark(text, field, file.name)]
                texts += losses
            remarks += [Remark(text, field, file.name) for text in texts]
        return changed, remarks

    def _convert(
        self, file: PictureFile, size: tuple[int, int], *, is_mask: bool, turn: int
    ) -> tuple[bytes, list[str]]:
        with _blaming(file.name):
            if self._options.pixels:
                return to_pixels(file, size, is_mask=is_mask, turn=turn)
            data, format = shrink(file, size, quality=self._options.quality, is_mask=is_mask, turn=turn)
        return data, [] if format == file.format else [AS_PNG]


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except BadPictureError as error:
        raise BadFileError(name, str(error)) from None
