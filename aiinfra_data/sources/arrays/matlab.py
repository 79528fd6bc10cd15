"""Opens MATLAB 7.3 files, which are HDF5 with each array's axes reversed.

MATLAB has no rule for where the samples lie: a table has them on its first axis, and a stack of pictures on its last.
Each array is given with its samples first, and its other axes in the order in which MATLAB shows them.
"""

import math
import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aiinfra_data.errors import UsageError, one_line
from aiinfra_data.sources.arrays.base import Array, ArrayFile, Converted, OpenArray
from aiinfra_data.sources.arrays.hdf5 import open_dataset
from aiinfra_data.sources.arrays.hdf5_contents import Contents, find_contents

_NUMBER_CLASSES = {"double", "single", "logical"} | {f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}
_INTERNAL = ("/#refs#", "/#subsystem#")
_FIRST, _LAST = 0, -1
_FEW_BYTES = 4096


@dataclass(frozen=True)
class _SamplesFirst:
    dataset: Any
    axis: int
    """The samples lie on this axis of the array as MATLAB shows it."""

    @property
    def dtype(self) -> Any:
        return self.dataset.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        shown = list(reversed(self.dataset.shape))
        if _is_vector(shown):
            return (math.prod(shown),)
        return (shown.pop(self.axis), *shown)

    def __getitem__(self, rows: Any) -> Any:
        rows = slice(None) if rows is ... else rows
        stored = self.dataset[rows] if self.axis == _LAST else self.dataset[..., rows]
        return np.moveaxis(stored.T, self.axis, 0).reshape(-1, *self.shape[1:])


def matlab_arrays(file: Any, name: str) -> ArrayFile:
    contents = find_contents(file, ())
    variables = [array for array in contents.arrays.values() if not array.path.startswith(_INTERNAL)]
    plain = [array for array in variables if _is_plain(array, contents)]
    in_cells = sum(array.bytes for array in contents.arrays.values() if array.path.startswith(_INTERNAL))
    if not plain or in_cells > max(_FEW_BYTES, sum(array.bytes for array in plain)):
        raise UsageError(
            f"{one_line(name)} holds its data in MATLAB's cells, text, objects or sparse matrices, which are not read.",
            "Save it as plain arrays, or give pack() one dict for each sample, as docs/arrays.md shows.",
        )
    axes = _sample_axes(plain)
    views = {array.path: _SamplesFirst(file[array.path], axes[array.path]) for array in plain}

    def open_array(path: str) -> OpenArray:
        view, stored = views[path], open_dataset(file, name, path)
        chunk_rows = view.dataset.chunks[0 if view.axis == _LAST else -1] if view.dataset.chunks else 1
        values = Converted(view, np.dtype(bool)) if _class_of(path, contents) == "logical" else view
        return OpenArray(values, chunk_rows, written_share=stored.written_share)

    left_out = [array.path for array in variables if array.path not in views] + contents.external_links
    left_out += [each for each in contents.not_carried if each != "user block" and "/#" not in each]
    arrays = [array._replace(shape=views[array.path].shape) for array in plain]
    return ArrayFile(arrays, open_array, left_out, _own_attributes(contents).description())


def _class_of(path: str, contents: Contents) -> str:
    return str(contents.attributes.get(path, {}).get("MATLAB_class", "double"))


def _is_plain(array: Array, contents: Contents) -> bool:
    """Text, objects, empty arrays and the parts of a sparse matrix are stored as numbers too, which are not values."""
    is_empty = "MATLAB_empty" in contents.attributes.get(array.path, {})
    is_sparse = "MATLAB_sparse" in contents.attributes.get(posixpath.dirname(array.path), {})
    return bool(array.shape) and _class_of(array.path, contents) in _NUMBER_CLASSES and not (is_empty or is_sparse)


def _is_vector(shape: Sequence[int]) -> bool:
    return len(shape) == 2 and 1 in shape


def _sample_axes(arrays: Sequence[Array]) -> dict[str, int]:
    shapes = {array.path: array.shape[::-1] for array in arrays}
    lengths = {math.prod(shape) for shape in shapes.values() if _is_vector(shape)} - {1}
    largest = max(arrays, key=lambda array: array.bytes).path
    usual = _axis_that_fits(shapes[largest], lengths, _axis_that_others_share(largest, shapes))
    lengths.add(shapes[largest][usual])
    return {path: _axis_that_fits(shape, lengths, usual) for path, shape in shapes.items()}


def _axis_that_fits(shape: Sequence[int], lengths: Collection[int], usual: int) -> int:
    if _is_vector(shape):
        return _LAST if shape[_FIRST] == 1 else _FIRST
    other = _LAST if usual == _FIRST else _FIRST
    return other if shape[other] in lengths and shape[usual] not in lengths else usual


def _axis_that_others_share(largest: str, shapes: Mapping[str, Sequence[int]]) -> int:
    own = shapes[largest]
    others = [shape for path, shape in shapes.items() if path != largest and not _is_vector(shape)]
    shared = [axis for axis in (_FIRST, _LAST) if any(shape[axis] == own[axis] for shape in others)]
    if len(shared) == 1:
        return shared[0]
    return _LAST if len(own) > 2 else _FIRST


def _own_attributes(contents: Contents) -> Contents:
    """Leaves out the attributes in which MATLAB keeps its types."""
    kept = Contents(enums=contents.enums, links=contents.links)
    for path, attributes in contents.attributes.items():
        if own := {name: value for name, value in attributes.items() if not name.startswith(("MATLAB_", "H5PATH"))}:
            kept.attributes[path] = own
    return kept
