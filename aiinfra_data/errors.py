"""Sorts the expected failures by what the user should do about them. Any other exception is a bug.

Messages name options by their flags. An error's `str` adds the Python argument for each flag that it names.
"""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_LOGIN = re.compile(r"(?<=://)[^/\s:@]*:[^/\s]*@|(?:(?<=http://)|(?<=https://))[^/\s]+@")
_QUERY = re.compile(r"(https?://[^\s?]*\?)[^\s'\"]*[^\s'\".,:]")
_FLAG = re.compile(r"(?<![\w/-])(?:-o|--[a-z][a-z-]*[a-z])(?![\w/-])")
# A terminal acts on control characters, and the marks of direction can make one name look like another.
_UNPRINTABLE = re.compile(r"[\0-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_DESCRIBE_IT = "For another result, describe the source with --layout FILE. `aiinfra layouts` has files to start from."
ARGUMENTS = {
    "-o": "output",
    "--output": "output",
    "--format": "format",
    "--shard": "shard_size",
    "--pad": "pad",
    "--shuffle": "shuffle",
    "--no-shuffle": "shuffle",
    "--seed": "seed",
    "--layout": "layout",
    "--rows": "Layout.rows",
    "--other-split": "Layout.other_split",
    "--field": "Layout.fields",
    "--table": "Layout.tables",
    "--label": "Layout.label",
    "--classes": "Layout.classes",
    "--splits": "Layout.splits",
    "--holdout": "Layout.holdout",
    "--exclude": "Layout.exclude",
    "--list": "Layout.lists",
    "--zip-encoding": "Layout.zip_encoding",
    "--map": "map",
    "--check-images": "ImageOptions.check",
    "--resize": "ImageOptions.resize",
    "--pixels": "ImageOptions.pixels",
    "--quality": "ImageOptions.quality",
    "--mask": "ImageOptions.masks",
    "--not-mask": "ImageOptions.not_masks",
    "--max-pixels": "ImageOptions.max_pixels",
    "--on-error": "on_error",
    "--overwrite": "overwrite",
    "--append": "append",
    "--include-removed": "include_removed",
    "--keys": "keys",
    "--dry-run": "dry_run",
    "--workers": "workers",
    "--scratch": "scratch",
    "--replication": "replication",
    "--storage-option": "storage_options",
    "--source-option": "source_options",
    "--destination-option": "destination_options",
    "--engine": "engine",
    "--ray-address": "ray_address",
    "--tasks": "tasks",
    "--task": "task",
    "--split": "split",
    "--part": "part",
    "--prefetch": "prefetch",
    "--bandwidth": "bandwidth",
    "--verify": "verify",
    "--source": "source",
    "--counts": "counts",
    "--no-counts": "counts",
    "--equal": "equal",
    "--samples": "samples",
    "--ignore-missing": "ignore_missing",
    "--drop-extra": "drop_extras",
    "--keep-extra": "keep_extras",
    "--labels": "labels",
    "--add-classes": "add_classes",
    "--clear-empty": "clear_empty",
}
"""Gives the Python argument for each flag. `Layout.label` stands for the argument `label` of `Layout`."""


def without_secrets(text: str) -> str:
    """Hides the passwords and signatures of any URLs in the text."""
    return _QUERY.sub(r"\1***", _LOGIN.sub("***@", text))


def printable(text: str) -> str:
    """Escapes what a terminal would act on instead of showing. Line breaks stay."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """Escapes line breaks too, so that a name from the data cannot pass for a line of ours."""
    return printable(text).replace("\n", "\\n")


def shell_command(words: Iterable[str]) -> str:
    """Joins words into one printable line that gives the same words when it is pasted into bash or zsh."""
    return " ".join(map(_shell_word, words))


def _shell_word(word: str) -> str:
    if one_line(word) == word:
        return shlex.quote(word)
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b"\\'!" else f"\\x{byte:02x}" for byte in os.fsencode(word)
    )
    return f"$'{''.join(escaped)}'"


def with_arguments(text: str, arguments: Mapping[str, str] = ARGUMENTS) -> str:
    """Adds a line that gives the Python argument for each flag in a message."""
    pairs = []
    for flag in dict.fromkeys(_FLAG.findall(text)):
        if flag in arguments:
            holder, _, argument = arguments[flag].rpartition(".")
            pairs.append(f"{flag} is {holder}({argument}=...)" if holder else f"{flag} is {argument}=...")
    # A DataLoader raises a worker's error again with the whole earlier message, which has the line already.
    if not pairs or "\nIn Python, " in text:
        return text
    return f"{text}\nIn Python, {'; '.join(pairs)}"


class AiinfraError(Exception):
    """Every expected failure is an instance of this class.

    The message states the `problem`, which is what went wrong and where, and then the `advice`, which is the next step.
    """

    exit_status = 1
    arguments: Mapping[str, str] = ARGUMENTS
    """A function in which a flag stands for another argument sets its own table on the error."""

    def __init__(self, problem: str, advice: str = "") -> None:
        # With a single argument in `args`, the error survives the trip out of a DataLoader worker.
        super().__init__(printable(without_secrets(f"{problem}\n{advice}" if advice else problem)))

    @property
    def text(self) -> str:
        """Returns the message as a command prints it, without the Python arguments."""
        return str(self.args[0])

    def __str__(self) -> str:
        return with_arguments(self.text, self.arguments)


def first_line(error: Exception) -> str:
    """Returns the problem that an error states, without its advice."""
    return str(error).partition("\n")[0]


class UsageError(AiinfraError, ValueError):
    """An argument is wrong, or does not go with another. Change the call."""

    exit_status = 2


class Reading(NamedTuple):
    """Describes one way to understand a source, and gives the flags that choose it."""

    meaning: str
    flags: tuple[str, ...]


@dataclass(frozen=True)
class Offer:
    """Describes a way to pack a source that was tried, and what it gave.

    Attributes:
        meaning: How it understands the source.
        flags: The words to add to the command.
        layout: The whole layout as one line of TOML, which `pack` takes as its `layout`.
        samples: The number of samples.
        splits: The number of samples in each split, by the split's name.
        classes: The class names, in the order of their ids.
        unlabelled: How many samples lack a label, if others have one.
        fields: The names of the fields.
    """

    meaning: str
    flags: tuple[str, ...]
    layout: str
    samples: int
    splits: dict[str, int]
    classes: list[str]
    unlabelled: int
    fields: list[str]

    @property
    def gives(self) -> str:
        """Returns the result in words, such as "12 samples; train 9, test 3; 2 classes: cat, dog"."""
        classes = f"{len(self.classes):,} class{'' if len(self.classes) == 1 else 'es'}: {some_of(self.classes)}"
        parts = [
            f"{self.samples:,} sample{'' if self.samples == 1 else 's'}",
            some_of(
                [f"{repr(name) if name.isdecimal() else name} {count:,}" for name, count in self.splits.items()], 8
            ),
            classes if self.classes else "",
            f"{self.unlabelled:,} with no label" if self.unlabelled else "",
        ]
        return "; ".join(filter(None, parts))

    def explain(self, command: Sequence[str]) -> str:
        """Returns three lines, of which the last is this command with the offer's flags."""
        result = f"{self.gives}; fields: {some_of(self.fields, 8)}"
        return without_secrets(
            f"  {one_line(self.meaning)}:\n    {result}\n    {shell_command([*command, *self.flags])}"
        )


class AmbiguousSourceError(UsageError):
    """A guess about the source would be wrong, or cannot be made. The `problem` says why.

    Choose one of its `offers`. Its `readings` are the same, as pairs of a `meaning` and the `flags` that choose it.
    """

    def __init__(self, problem: str, readings: Sequence[Reading] = (), offers: Sequence[Offer] | None = None) -> None:
        self.problem = problem
        self.offers = tuple(offers or ())
        self.readings = (*readings, *(Reading(offer.meaning, offer.flags) for offer in self.offers))
        self._were_tried = offers is not None
        super().__init__(self.explain([]))

    def __reduce__(self) -> tuple[type, tuple[object, ...], dict[str, object]]:
        arguments = ((), self.offers) if self._were_tried else (self.readings,)
        return type(self), (self.problem, *arguments), vars(self)

    def explain(self, command: Sequence[str]) -> str:
        """Returns the problem, and for each reading this command with the reading's flags added."""
        if self._were_tried:
            choices = [*(offer.explain(command) for offer in self.offers), _DESCRIBE_IT]
        else:
            choices = [
                f"  {one_line(meaning)}:\n    {shell_command([*command, *flags])}" for meaning, flags in self.readings
            ]
        return without_secrets("\n".join([one_line(self.problem), *choices]))


class SourceError(AiinfraError):
    """The source cannot be read as it is. Mend it, or leave the named files out."""


class StoreError(AiinfraError):
    """The storage failed. Check its address, permissions, free space and network."""


class MissingFileError(StoreError):
    """A store holds no file of that name."""


class FileConflictError(StoreError):
    """A file that may be created only once is already there."""


class DatasetError(AiinfraError):
    """The place does not hold the dataset that the call needs."""


class ChangedError(DatasetError):
    """Samples were appended, removed or updated after the dataset was opened, or after a state was saved."""


class CorruptDataError(DatasetError):
    """Stored bytes differ from what was written. Stage or pack the dataset again."""


def some_of(names: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    """Lists the first few names, and says how many more there are."""
    shown = list(map(one_line, names[:most]))
    if len(names) > most:
        shown.append(f"{'' if separator == ' or ' else 'and '}{len(names) - most:,} more")
    return separator.join(shown)
