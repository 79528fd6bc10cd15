"""Tells a damaged shard of a packed source from one that was replaced by another of the same size."""

from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.errors import DatasetError, one_line
from aiinfra_data.sources.files.remote_files import ChangedFileError, RemoteFile


def require_same_shard(shard: RemoteFile) -> None:
    """Fails if the shard's dataset now lists other content under its name. None of its values is to blame then."""
    try:
        listed = StoredDataset.at(shard.store).file_named(shard.name)
    except DatasetError:
        return
    if listed and listed.checksum != shard.content:
        raise ChangedFileError(
            f"Cannot read {one_line(shard.url)}: its dataset was replaced after the scan.",
            "Run the command again once it has stopped changing.",
        )
