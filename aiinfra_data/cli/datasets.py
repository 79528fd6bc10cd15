"""`aiinfra info`, `verify`, `unpack` and `index`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from aiinfra_data.base.sizes import format_size
from aiinfra_data.cli.running import PATH, Outcome, command, contents, counted, note, table
from aiinfra_data.errors import UsageError, some_of

if TYPE_CHECKING:
    from aiinfra_data.dataset.manifest import Manifest
    from aiinfra_data.dataset.stored import StoredDataset

_MOST_PROBLEMS = 100


@command
@click.argument("dataset", type=PATH)
def info(dataset: str) -> Outcome:
    """Show a dataset's splits, samples, fields, classes and shards."""
    return _describe(_open(dataset))


@command
@click.argument("dataset", type=PATH)
@click.option("--source", "sources", multiple=True, type=PATH, help="Also compare with the originals. Give each SRC.")
def verify(dataset: str, sources: tuple[str, ...]) -> Outcome:
    """Check every byte against its checksum.

    With --source, also fail for any original file that could not be restored from the dataset.
    """
    from aiinfra_data.tools.compare import compare_with_sources
    from aiinfra_data.tools.verify import verify

    stored = _open(dataset)
    verdict = verify(stored)
    if sources and not verdict.problems:
        compare_with_sources(stored, sources, verdict)
    for text in verdict.notes:
        note(text)
    if verdict.problems:
        advice = "Keep the source." if sources else "Stage again with --verify, or pack again with --overwrite."
        listed = some_of(verdict.problems, _MOST_PROBLEMS, "\n")
        text = f"{listed}\nFailed: {counted(len(verdict.problems), 'problem')}. {advice}"
    else:
        text = f"OK: {contents(verdict.samples, verdict.shards, verdict.bytes)}."
        text += " All that the source holds is in it." if sources else ""
    return Outcome({"ok": not verdict.problems, **asdict(verdict)}, text, int(bool(verdict.problems)))


@command
@click.argument("dataset", type=PATH)
@click.argument("folder", metavar="DIR", type=PATH)
def unpack(dataset: str, folder: str) -> Outcome:
    """Write the original files, with their names, into a folder."""
    from aiinfra_data.tools.unpack import unpack

    if "://" in folder:
        raise UsageError(f"{folder} is a URL, and unpack writes to a local folder.", "Give a path.")
    files, size = unpack(_open(dataset), folder)
    return Outcome(
        {"files": files, "bytes": size}, f"Unpacked {counted(files, 'file')}, {format_size(size)}, into {folder}."
    )


@command
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--splits", type=click.Choice(["none"]), help="Take all tars as one dataset, whatever their names.")
def index(folder: str, splits: str | None) -> Outcome:
    """Make a dataset of another tool's tar shards, leaving them untouched."""
    from aiinfra_data.tools.adopt import adopt

    return _describe(adopt(folder, one_split=splits == "none"))


def _open(url: str) -> "StoredDataset":
    from aiinfra_data.dataset.stored import StoredDataset

    return StoredDataset.open(url)


def _describe(dataset: "StoredDataset") -> Outcome:
    from aiinfra_data.dataset.fields import unlabelled_note

    opened = dataset.splits()
    manifest, parts, staged = dataset.manifest, [split.manifest for split in opened], opened[0].part
    splits = {part.split: _figures(part) for part in parts}
    data = {
        "url": dataset.url,
        "format": manifest.format,
        "fingerprint": dataset.fingerprint,
        "shard_size": manifest.shard_size,
        "shuffled": manifest.shuffled,
        **{name: sum(figures[name] for figures in splits.values()) for name in ("samples", "shards", "bytes")},
        "fields": [field.to_json() for field in manifest.fields],
        "classes": manifest.classes,
        "splits": splits,
        "part": str(staged) if staged.total > 1 else None,
        "extras": sum(shard.samples for shard in manifest.extras),
        "skipped": [skip._asdict() for skip in manifest.skipped],
    }
    packing = (
        f"{'shuffled' if manifest.shuffled else 'not shuffled'}, shards of at most {format_size(manifest.shard_size)}"
    )
    rows = {
        "Dataset": dataset.url,
        "Format": f"{manifest.format}, {packing if manifest.shard_size else 'indexed in place'}",
        "Fields": ", ".join(field.describe() for field in manifest.fields),
        "Classes": manifest.classes and f"{len(manifest.classes):,}: {some_of(manifest.classes)}",
        **{f"{name or 'Samples'} ": _sentence(figures) for name, figures in splits.items()},
        "Part": data["part"] and f"only {staged} of each split is here",
        "Extras": data["extras"],
        "Skipped": some_of([skip.name for skip in manifest.skipped]),
    }
    for part in parts:
        if part.unlabelled:
            note(unlabelled_note(part.unlabelled, part.split))
    return Outcome(data, table(rows))


def _figures(manifest: "Manifest") -> dict[str, Any]:
    sizes = [shard.bytes for shard in manifest.shards]
    return {
        "samples": manifest.samples,
        "shards": len(sizes),
        "bytes": sum(sizes),
        "shard_bytes": sizes,
        "least_fill": min(sizes[:-1]) / manifest.shard_size if sizes[1:] and manifest.shard_size else None,
    }


def _sentence(figures: dict[str, Any]) -> str:
    text = contents(figures["samples"], figures["shards"], figures["bytes"])
    if figures["shards"] > 1:
        text += f"; shards {format_size(min(figures['shard_bytes']))} to {format_size(max(figures['shard_bytes']))}"
    return text + (f", all but the last at least {figures['least_fill']:.1%} full" if figures["least_fill"] else "")
