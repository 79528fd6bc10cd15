"""Says which samples of a dataset are read, and how often."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.hashing import digest
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.reading.rows import RowMap


@dataclass(frozen=True, eq=False)
class View:
    """Holds all that a reader needs of a `PackedDataset`. It never changes."""

    dataset: StoredDataset
    fields: tuple[Field, ...]
    rows: RowMap
    weights: NDArray[np.float64] | None = None
    """It has a finite number of 0 or more for each id, and not all are 0."""

    @cached_property
    def digest(self) -> str | None:
        """Names the chosen rows and their weights. It is None for a whole dataset with no weights."""
        if self.rows.is_whole and self.weights is None:
            return None
        weights = b"" if self.weights is None else np.ascontiguousarray(self.weights, "<f8").view(np.uint8).data
        return digest(np.packbits(self.rows.chosen()).data, weights)
