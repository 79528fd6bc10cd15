"""Explains the keys that find no sample, and names the keys that may have been meant."""

import posixpath
import unicodedata

from aiinfra_data.errors import UsageError, shell_command, some_of
from aiinfra_data.packing.changing.editor import Editor

_SHOWN = 5


def unknown_keys_error(editor: Editor, missing: list[str], split: str | None) -> UsageError:
    outlines = {_outline(key) for key in missing[:_SHOWN]}
    alike: dict[str, list[tuple[str, str]]] = {outline: [] for outline in outlines}
    for folder in editor.folders:
        for samples in editor.shards(folder):
            for key in samples.keys.texts():
                if (outline := _outline(key)) in outlines:
                    alike[outline].append((key, folder))
    shown = [_with_hint(key, alike[_outline(key)]) for key in missing[:_SHOWN]]
    place = editor.dataset.url if split is None else f"the split {split} of {editor.dataset.url}"
    count = "1 key finds" if len(missing) == 1 else f"{len(missing):,} keys find"
    return UsageError(
        f"{count} no sample in {place}, so nothing was changed:\n  "
        + some_of([*shown, *missing[_SHOWN:]], _SHOWN, "\n  "),
        f"`{shell_command(['aiinfra', 'ls', editor.dataset.url])}` prints the keys. "
        "Mend them, or add --ignore-missing to go on without them.",
    )


def _outline(key: str) -> str:
    """Keeps what a key has in common with its usual misspellings, which is the name without folders or extension."""
    name = key.replace("\\", "/").rpartition("/")[2].strip(" \t\"',;")
    return unicodedata.normalize("NFC", posixpath.splitext(name)[0]).casefold()


def _with_hint(key: str, alike: list[tuple[str, str]]) -> str:
    if splits := [split for other, split in alike if other == key]:
        return f"{key} (it is in {', '.join(splits)})"
    return f"{key} (did you mean {some_of([other for other, _ in alike], 2, ' or ')}?)" if alike else key
