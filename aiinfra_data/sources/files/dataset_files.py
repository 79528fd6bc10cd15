"""Says which files in a dataset's folder are its own."""

import posixpath

from aiinfra_data.dataset.manifest import MANIFEST, METADATA
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import StoreError, first_line
from aiinfra_data.sources.corpus import Scan
from aiinfra_data.stores.base import FileInfo
from aiinfra_data.stores.patience import UnreachableError


def is_bookkeeping(name: str) -> bool:
    """Says whether a file in a dataset's folder is one of our own records, which hold no data."""
    return f"/{METADATA}/" in f"/{name}" and "/set-aside/" not in name


def files_of_dataset(dataset: StoredDataset) -> list[FileInfo]:
    files = []
    for piece in (dataset, dataset.extras(), *(dataset.splits() if dataset.manifest.splits else ())):
        folder = "" if piece.store is dataset.store else piece.manifest.split
        own: list[tuple[str, int, str]] = [*piece.files()]
        # A changed root holds its splits' manifests. After a killed change, the files of those are out of date.
        if folder not in dataset.manifest.split_manifests:
            own.append((MANIFEST, len(piece.encoded_manifest), ""))
        files += [FileInfo(posixpath.join(folder, name), size, checksum) for name, size, checksum in own]
    return list(dict.fromkeys(files))


def listed_beside(dataset: StoredDataset, scan: Scan) -> list[str]:
    """Names the other files in the folder of a dataset at a URL. A dataset can be read where that is not allowed."""
    own = {file.name for file in files_of_dataset(dataset)}
    try:
        return [file.name for file in dataset.store.walk() if file.name not in own and not is_bookkeeping(file.name)]
    except UnreachableError:
        raise
    except StoreError as error:
        scan.findings.note(f"Any files beside the dataset are not packed, and cannot be named: {first_line(error)}")
        return []
