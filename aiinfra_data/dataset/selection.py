"""Names some samples and fields of a dataset. It is how a view is handed to `pack`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aiinfra_data.dataset.fields import Field
from aiinfra_data.dataset.stored import StoredDataset


class Selection(NamedTuple):
    dataset: StoredDataset
    """It is one split, or a dataset that has none."""
    fields: tuple[Field, ...]
    chosen: NDArray[np.bool_]
    """It has an entry for each sample of the dataset."""
