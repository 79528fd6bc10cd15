"""Says which samples of a dataset are read, and how often."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.base.hashing import digest
from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.reading.rows import RowMap

_MOST_CODES = 2**16 - 1


@dataclass(frozen=True, eq=False)
class View:
    """Holds all that a reader needs of a `PackedDataset`. It never changes."""

    dataset: StoredDataset
    fields: tuple[Field, ...]
    rows: RowMap
    weights: NDArray[np.float64] | None = None
    """It has a finite number of 0 or more for each id, and not all are 0."""
    is_balanced: bool = False
    """Says that the weights make the classes equal, so that a narrower view needs new ones."""

    @cached_property
    def digest(self) -> str | None:
        """Names the chosen rows and their weights. It is None for a whole dataset with no weights."""
        if self.rows.is_whole and self.weights is None:
            return None
        weights = b"" if self.weights is None else np.ascontiguousarray(self.weights, "<f8").view(np.uint8).data
        return digest(np.packbits(self.rows.chosen()).data, weights)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"weights": None, "_coded_weights": self._coded_weights}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        values, codes = self._coded_weights
        vars(self)["weights"] = values if codes is None else values[codes]

    @cached_property
    def _coded_weights(self) -> tuple[Any, NDArray[Any] | None]:
        """Weights often have few distinct values. A spawned worker is then sent those, and a small code for each id."""
        if self.weights is None or len(values := np.unique(self.weights)) > _MOST_CODES:
            return self.weights, None
        return values, values.searchsorted(self.weights).astype(np.min_scalar_type(len(values)))
