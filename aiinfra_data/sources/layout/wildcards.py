"""Defines the patterns of `--field` and `--table`, and matches one against a name in bounded time."""

import glob
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from aiinfra_data.errors import UsageError

ABOVE = "_above"  # This captures the folders above a pattern that does not start at the top.
Captures = dict[str, str | None]
_TOKEN = re.compile(r"(\{\w*\}|\{\w+=[^{}]*\}|\*\*/|\*)")
_CHARACTER_CODE = re.compile(r"\{0x([0-7][0-9a-fA-F])\}")
_SPECIAL = re.compile(r"[*{]|^~")
_IN_NAME, _ANY_IN_NAME, _ACROSS_FOLDERS, FOLDERS = "[^/]+?", "[^/]*", ".+?", "(?:.*/)?"
LONGEST = {_IN_NAME: "[^/]+", _ACROSS_FOLDERS: ".+"}  # A capture takes as little as it can, and these as much.
_MOST_TRIES = 20_000
_MOST_WILDCARDS = 100


class Part(NamedTuple):
    """Is one of three things: plain `text`, a `wildcard` that may be a `capture`, or a repeat of a `capture`."""

    text: str = ""
    wildcard: str = ""
    capture: str = ""
    choices: tuple[str, ...] = ()
    """A capture that has these matches nothing else."""


def escape(text: str) -> str:
    """Returns the pattern that matches only this text."""
    return _SPECIAL.sub(lambda match: f"{{0x{ord(match[0]):02x}}}", text)


def as_glob(pattern: str) -> str:
    parts = _parse(pattern)
    return "".join("**/" if part.wildcard == FOLDERS else glob.escape(part.text) or "*" for part in parts)


class Pattern:
    """`{name}` and `*` match within one folder or file name; `{path}` and `**/` match across folders.

    `{name=a|b}` matches only these texts.
    """

    def __init__(self, pattern: str, *, anywhere: bool = False) -> None:
        """With `anywhere`, the pattern may start below any folders."""
        self._parts = self._adapted(_parse(pattern.removeprefix("./")))
        if anywhere:
            self._parts.insert(0, Part(wildcard=FOLDERS, capture=ABOVE))
        self.plain_text = "".join(part.text for part in self._parts)
        self.is_plain = all(part.text for part in self._parts)
        self.captures = [part.capture for part in self._parts if part.capture and part.wildcard]
        self.choices = {part.capture: part.choices for part in self._parts if part.choices}
        self.spelled_length = len(self.plain_text) + sum(min(map(len, each)) for each in self.choices.values())
        self._longest_text = max((part.text for part in self._parts), key=len, default="")
        self._expression = re.compile("".join(map(_expression_of, self._parts)), re.DOTALL)
        self._repeated = [part.capture for part in self._parts if part.capture and not part.wildcard]
        following = [*self._parts[1:], Part()]
        # Each wildcard can end only where this text is found. The empty text is found everywhere.
        self._end_marks = [
            "/" if part.wildcard == FOLDERS else after.text[:1]
            for part, after in zip(self._parts, following, strict=True)
            if part.wildcard and not part.choices
        ]
        self._ways_to_choose = math.prod(map(_most_that_fit_at_once, self.choices.values()))

    def _adapted(self, parts: list[Part]) -> list[Part]:
        """Lets a subclass change the parts before anything is derived from them."""
        return parts

    def match(self, name: str) -> Captures | None:
        """Returns the captures if the whole name matches."""
        if self._longest_text not in name:
            return None
        # A regular expression tries every way to share the name among the wildcards, which can take years.
        tries = self._ways_to_choose
        if len(self._end_marks) > 2:
            for mark in self._end_marks:
                tries *= name.count(mark) + 1
        if tries > _MOST_TRIES:
            return self._search(name, 0, 0, {}, dead_ends=set())
        match = self._expression.fullmatch(name)
        return match.groupdict() if match else None

    def _search(self, name: str, index: int, start: int, captures: Captures, dead_ends: set[object]) -> Captures | None:
        """Gives the answer of the regular expression, but never comes back to a place that led nowhere."""
        if index == len(self._parts):
            return captures if start == len(name) else None
        place = (index, start, *map(captures.get, self._repeated))
        if place in dead_ends:
            return None
        part = self._parts[index]
        for end in _possible_ends(part, name, start, captures):
            extended = {**captures, part.capture: name[start:end] or None} if part.capture else captures
            if (found := self._search(name, index + 1, end, extended, dead_ends)) is not None:
                return found
        dead_ends.add(place)
        return None


def _most_that_fit_at_once(choices: tuple[str, ...]) -> int:
    """Texts that fit at one place start alike, and each is longer than the last."""
    texts = set(choices)
    return max(sum(choice[:end] in texts for end in range(len(choice) + 1)) for choice in choices)


def _possible_ends(part: Part, name: str, start: int, captures: Captures) -> Iterator[int]:
    """Yields where the part could end, in the order in which its regular expression tries them."""
    end_of_name = f"{name}/".index("/", start)
    if part.choices:
        yield from (start + len(choice) for choice in part.choices if name.startswith(choice, start))
    elif part.wildcard == _IN_NAME:
        yield from range(start + 1, end_of_name + 1)
    elif part.wildcard == _ANY_IN_NAME:
        yield from range(end_of_name, start - 1, -1)
    elif part.wildcard == _ACROSS_FOLDERS:
        yield from range(start + 1, len(name) + 1)
    elif part.wildcard in LONGEST.values():
        yield from range(end_of_name if part.wildcard == LONGEST[_IN_NAME] else len(name), start, -1)
    elif part.wildcard == FOLDERS:
        yield from (end for end in range(len(name), start, -1) if name[end - 1] == "/")
        yield start
    elif name.startswith(text := part.text or captures[part.capture] or "", start):
        yield start + len(text)


def _expression_of(part: Part) -> str:
    if part.capture == ABOVE:
        return f"(?P<{ABOVE}>.*/)?"
    if part.choices:
        return f"(?P<{part.capture}>{'|'.join(map(re.escape, part.choices))})"
    if part.capture:
        return f"(?P<{part.capture}>{part.wildcard})" if part.wildcard else f"(?P={part.capture})"
    return part.wildcard or re.escape(part.text)


def _parse(pattern: str) -> list[Part]:
    parts: list[Part] = []
    captured = set()
    for token in filter(None, _TOKEN.split(pattern)):
        name, has_choices, listed = token[1:-1].partition("=")
        code = _CHARACTER_CODE.fullmatch(token)
        if token in ("*", "**/"):
            parts.append(Part(wildcard=_ANY_IN_NAME if token == "*" else FOLDERS))
        elif code or not _TOKEN.fullmatch(token):
            earlier = parts.pop().text if parts and parts[-1].text else ""
            parts.append(Part(text=earlier + (chr(int(code[1], 16)) if code else token)))
        elif not name.isidentifier() or name == ABOVE:
            raise UsageError(
                f"The pattern {pattern!r} has a capture with no usable name.",
                "In --field and --table, write one like {id}. For a plain brace, write {0x7b}.",
            )
        elif has_choices:
            choices = tuple(dict.fromkeys(listed.split("|")))
            if name in captured or "" in choices or "/" in listed or "*" in listed:
                raise UsageError(
                    f"The pattern {pattern!r} cannot use {token}.",
                    "List plain texts with no slash where the capture first stands, as in {split=train|val}.",
                )
            parts.append(Part(wildcard=_IN_NAME, capture=name, choices=choices))
            captured.add(name)
        elif name in captured:
            parts.append(Part(capture=name))
        else:
            parts.append(Part(wildcard=_ACROSS_FOLDERS if name == "path" else _IN_NAME, capture=name))
            captured.add(name)
    if sum(not part.text for part in parts) > _MOST_WILDCARDS:
        raise UsageError(f"The pattern {pattern!r} has over {_MOST_WILDCARDS} wildcards.", "Write a shorter one.")
    return parts
