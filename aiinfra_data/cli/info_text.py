"""Puts what `info` and `index` found into words."""

import json
from typing import TYPE_CHECKING, Any

from aiinfra_data.base.sizes import format_size
from aiinfra_data.cli.running import Outcome, class_list, contents, counted, note, report_data, table
from aiinfra_data.errors import some_of, without_secrets

if TYPE_CHECKING:
    from aiinfra_data import InfoReport

_MOST_CLASSES, _MOST_CHANGES, _LONGEST_VALUE = 12, 10, 200
_DONE = {"append": "appended", "remove": "removed", "update": "updated"}


def describe(report: "InfoReport") -> Outcome:
    from aiinfra_data.dataset.fields import Field

    rows: list[tuple[str, Any]] = [
        ("Dataset", report.url),
        ("Format", f"{report.format}, {_how_packed(report)}"),
        ("Layout", _options(report.layout)),
        ("Map", report.map),
        ("Pictures", _options(report.pictures)),
        ("Fields", ", ".join(Field.from_json(field).describe() for field in report.fields)),
        ("Classes", class_list(report.classes)),
    ]
    for name, figures in report.splits.items():
        # The space keeps a long name apart from its figures.
        rows.append((f"{name or 'Samples'} ", _describe_split(figures)))
        rows.append(("", _class_counts((report.class_counts or {}).get(name, {}))))
    if report.part:
        rows.append(("Part", f"only {report.part} of each split is here"))
    rows += [("Extras", report.extras), ("Skipped", some_of([skip.name for skip in report.skipped]))]
    rows += [("" if number else "Changes", line) for number, line in enumerate(_change_lines(report.changes))]
    for text in report.notes:
        note(text)
    return Outcome(report_data(report), "\n".join(table({name: value}) for name, value in rows if value))


def _how_packed(report: "InfoReport") -> str:
    if not report.shard_size:
        return "indexed in place"
    order = "shuffled" if report.shuffled else "not shuffled"
    return f"{order}, shards of at most {format_size(report.shard_size)}"


def _describe_split(figures: dict[str, Any]) -> str:
    text = contents(figures["samples"], figures["shards"], figures["bytes"])
    if figures["shards"] > 1:
        text += f"; shards {format_size(min(figures['shard_bytes']))} to {format_size(max(figures['shard_bytes']))}"
    if figures["least_fill"]:
        text += f", all but the last at least {figures['least_fill']:.1%} full"
    return text


def _class_counts(counts: dict[str, int]) -> str:
    """Of many classes, it shows the largest and the smallest."""
    if len(counts) <= _MOST_CLASSES:
        return ", ".join(f"{name}: {count:,}" for name, count in counts.items())
    ranked = [f"{name}: {count:,}" for name, count in sorted(counts.items(), key=lambda each: -each[1])]
    return f"{', '.join(ranked[:4])}, then {len(ranked) - 8:,} more, down to {', '.join(ranked[-4:])}"


def _options(options: dict[str, Any]) -> str:
    values = {name: without_secrets(json.dumps(value, ensure_ascii=False)) for name, value in options.items()}
    return ", ".join(
        f"{name} = {value[:_LONGEST_VALUE]}{'...' if len(value) > _LONGEST_VALUE else ''}"
        for name, value in values.items()
    )


def _change_lines(changes: list[dict[str, Any]]) -> list[str]:
    lines = [
        f"{number}. {_DONE.get(change['command'], change['command'])} {counted(change['samples'], 'sample')}"
        + (f": {some_of(change['fields'])}" if change["fields"] else "")
        for number, change in enumerate(changes, 1)
    ]
    if len(lines) > _MOST_CHANGES:
        return [f"{counted(len(lines) - _MOST_CHANGES, 'earlier change')}, which --json lists", *lines[-_MOST_CHANGES:]]
    return lines
