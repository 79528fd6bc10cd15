"""Defines the pattern of a list, as in `--field 'frames[]={id}/*.jpg'`, whose matches share their captures."""

from itertools import dropwhile

from aiinfra_data.errors import UsageError
from aiinfra_data.sources.layout.wildcards import ABOVE, FOLDERS, LONGEST, Part, Pattern

_IN_TAIL = "_in_tail"


class ListPattern(Pattern):
    """Has a head, which ends with the last capture and names the sample, and a tail, which tells the items apart."""

    def __init__(self, pattern: str, *, anywhere: bool = False) -> None:
        self.text = pattern
        super().__init__(pattern, anywhere=anywhere)
        self.captures = [name for name in self.captures if not name.startswith(_IN_TAIL)]
        self.named = set(self.captures) - {ABOVE}

    def _adapted(self, parts: list[Part]) -> list[Part]:
        captures = [at for at, part in enumerate(parts) if part.wildcard and part.capture]
        if not captures:
            raise UsageError(
                f"The pattern {self.text!r} has no capture, so all its files would be one list.",
                "Put the part of the path that names a sample in braces, as in '{id}/*.jpg' or '{path}/*.jpg'.",
            )
        head, tail = parts[: captures[-1] + 1], parts[captures[-1] + 1 :]
        if _starts_with_star(tail) and not head[-1].choices:
            raise UsageError(
                f"In the pattern {self.text!r}, nothing says where the capture ends and the * starts.",
                "Write the text that stands between them, as in '{id}_*.jpg'.",
            )
        if _starts_with_star(tail[1:]) and "/" not in tail[0].text:
            # In `{id}_*.jpg`, the shortest id would put `my_cat_1.jpg` and `my_dog_1.jpg` into one list.
            head[-1] = head[-1]._replace(wildcard=LONGEST[head[-1].wildcard])
        # The wildcards of the tail capture too, since their lengths tell where the head ends.
        self._tail = [
            part._replace(capture=f"{_IN_TAIL}{at}") if part.wildcard else part for at, part in enumerate(tail)
        ]
        self.has_wild_tail = any(part.wildcard for part in tail)
        after_wildcard = dropwhile(lambda part: not part.wildcard, tail)
        self.spans_folders = any("/" in part.text or part.wildcard == FOLDERS for part in after_wildcard)
        return head + self._tail

    def key_of(self, name: str) -> str:
        """Returns the start of a matching name that names its sample, such as the folder of a frame."""
        captures = self.match(name)
        if not (captures and self.has_wild_tail):
            return name
        end = len(name) - sum(len(part.text or captures[part.capture] or "") for part in self._tail)
        rest_of_folder, slash, _ = self._tail[0].text.partition("/")
        return name[:end] + (rest_of_folder if slash else "")


def _starts_with_star(parts: list[Part]) -> bool:
    return bool(parts and parts[0].wildcard)
