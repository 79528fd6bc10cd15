"""Tells a damaged shard of a packed source from one that was replaced by another of the same size."""

from contextlib import suppress

from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import DatasetError, one_line
from aiinfra_data.sources.files.remote_files import ChangedFileError, RemoteFile


def require_same_shard(shard: RemoteFile) -> None:
    """Fails if the shard's dataset now lists other content under its name. None of its values is to blame then."""
    listed = []
    with suppress(DatasetError):
        now = StoredDataset.at(shard.store)
        listed = [*now.files(), *now.extras().files()]
    if any(file.name == shard.name and file.checksum != shard.content for file in listed):
        raise ChangedFileError(
            f"Cannot read {one_line(shard.url)}: its dataset was replaced after the scan.",
            "Run the command again once it has stopped changing.",
        )
