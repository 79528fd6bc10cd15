"""Recognises views among the sources of a pack. Packing cannot import them, so it asks each for its selection."""

from typing import Any

from aiinfra_data.dataset.selection import Selection
from aiinfra_data.errors import UsageError


def selections_of(source: Any) -> list[Selection]:
    """Returns the stored samples that a view, or a list of views, stands for. Any other source gives none."""
    if _is_dataset(source):
        selections = [selection] if (selection := source.selection_to_pack()) else []
    elif isinstance(source, list | tuple) and any(map(_is_dataset, source)):
        selections = [each.selection_to_pack() if _is_dataset(each) else None for each in source]
        if None in selections or len({each.dataset.manifest.split for each in selections}) < len(selections):
            raise UsageError(
                "A list of views may hold only views with no transform, and only one of each split.",
                "For a whole split, give its .subset(1.0). Otherwise pack each alone, and then the results together.",
            )
    else:
        return []
    for selection in selections:
        if not selection.chosen.any():
            raise UsageError(f"The view of {selection.dataset.url} has no samples to pack.", "Check what it chooses.")
        if not selection.fields:
            raise UsageError(f"The view of {selection.dataset.url} has no fields to pack.", "Name some in `fields`.")
    return selections


def _is_dataset(source: Any) -> bool:
    return hasattr(type(source), "selection_to_pack")
