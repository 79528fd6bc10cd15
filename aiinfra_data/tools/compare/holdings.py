"""Lists what a dataset holds, under the names that `unpack` would give it."""

from dataclasses import dataclass, field

from aiinfra_data.dataset.index import ShardIndex
from aiinfra_data.dataset.manifest import Manifest
from aiinfra_data.dataset.stored import StoredDataset
from aiinfra_data.sources.files.names import unwritable_names
from aiinfra_data.tools.unpack_names import file_fields, file_names, is_row, rows_file

_CLASH = "`unpack` would write other content under the same name"


@dataclass
class Holdings:
    shards: list[tuple[Manifest, ShardIndex]] = field(default_factory=list)
    """Holds the manifest and the index of each shard of samples. The extras are not among them."""
    files: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Gives the size and checksum of each value that was a file."""
    unwritable: dict[str, str] = field(default_factory=dict)
    """Says why `unpack` could not write a name."""
    has_rows: bool = False


def holdings_of(dataset: StoredDataset) -> Holdings:
    holdings, extras = Holdings(), dataset.extras()
    made_up: dict[str, tuple[int, int]] = {}
    rows_files = []
    for holder in (*dataset.splits(), extras):
        for shard in holder.whole().shards:
            index = holder.read_index(shard)
            if holder is not extras:
                holdings.shards.append((holder.manifest, index))
            if is_row(index).any():
                rows_files.append(rows_file(holder.manifest, shard))
            for each in file_fields(holder.manifest):
                spans = index.values[each.name]
                contents = zip(spans.size.tolist(), spans.checksum.tolist(), strict=True)
                were_files = spans.names.lengths.tolist()
                for name, content, was_file in zip(file_names(index, each), contents, were_files, strict=True):
                    if name and (holdings.files if was_file else made_up).setdefault(name, content) != content:
                        holdings.unwritable[name] = _CLASH
    holdings.has_rows = bool(rows_files)
    clashing = [name for name in made_up if name in holdings.files]
    clashing += [name for name in rows_files if name in holdings.files or name in made_up]
    holdings.unwritable |= dict.fromkeys(clashing, _CLASH)
    names = list(dict.fromkeys([*holdings.files, *made_up, *rows_files]))
    holdings.unwritable |= dict(unwritable_names(names))
    return holdings
