"""Recognises sources whose samples lie in files of arrays."""

import numpy as np

from aiinfra_data.sources.corpus import Corpus, Scan
from aiinfra_data.sources.kinds.base import SourceFiles

_HDF5_EXTENSIONS = ("h5", "hdf5", "hdf", "he5", "nc", "nc4")


def as_hdf5(source: SourceFiles, scan: Scan) -> Corpus | None:
    """Accepts HDF5 files if every pattern names a path inside them, or if nothing else could be the samples."""
    if scan.layout.fields:
        wanted = all(pattern.startswith("/") for pattern in scan.layout.fields.values())
    else:
        wanted = not (source.has_media or source.tables)
    rows = np.flatnonzero(source.listing.where(lambda group: group.extension.lower() in _HDF5_EXTENSIONS))
    if not (wanted and len(rows)):
        return None
    from aiinfra_data.sources.kinds.hdf5 import corpus_of_hdf5  # Most packs need not import h5py.

    return corpus_of_hdf5(source.listing, rows, scan)
