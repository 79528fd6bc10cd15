"""Sorts files into families that play one part, such as the pictures and the masks, and finds those that pair up."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from aiinfra_data.dataset.media import media_of
from aiinfra_data.sources.survey.names import FileName
from aiinfra_data.sources.survey.words import has_role_word, is_main_role, role_of_folder, without_split

_MEDIA_FIRST = ("video", "audio", "image", None)


@dataclass(frozen=True, eq=False)
class Family:
    """Its files lie equally deep, and have one ending and the same folders that name a part of a sample."""

    roles: tuple[str, ...]
    """Holds for each level the part that its folder names, or ""."""
    files: Sequence[FileName]

    @property
    def ending(self) -> str:
        return self.files[0].ending

    @property
    def medium(self) -> str | None:
        return media_of(self.files[0].extension)

    @property
    def role(self) -> str:
        """Returns the word that says what its files are, or ""."""
        return self.files[0].suffix.strip("-_. ").partition(".")[0] or next(filter(None, reversed(self.roles)), "")

    @cached_property
    def ids(self) -> set[str]:
        return {file.id for file in self.files}

    def pairs_with(self, main: "Family") -> bool:
        return 2 * len(self.ids & main.ids) >= len(self.ids)


def families_of(files: Sequence[FileName], apart_level: int | None = None) -> list[Family]:
    """Returns the families, with the one that most likely holds the samples first.

    The folders at `apart_level` count as parts of a sample, whatever their names.
    """
    members = defaultdict(list)
    roles_of: dict[tuple[str, ...], tuple[str, ...]] = {}
    for file in files:
        if file.folders not in roles_of:
            levels = enumerate(file.folders)
            roles_of[file.folders] = tuple(
                without_split(name) if at == apart_level else role_of_folder(name) for at, name in levels
            )
        members[roles_of[file.folders], file.ending].append(file)
    families = [Family(roles, files) for (roles, _), files in members.items()]
    largest = max((len(family.files) for family in families), default=0)

    def unlikeliness(family: Family) -> tuple[bool, int, bool, int, bool]:
        is_small = 4 * len(family.files) < largest
        words = re.split(r"[-_. ]", family.role)
        is_other_part = has_role_word(family.role) and not any(map(is_main_role, words))
        is_png = family.ending.lower().endswith(".png")  # Beside as many JPEGs, the PNGs are the masks.
        return is_small, _MEDIA_FIRST.index(family.medium), is_other_part, -len(family.files), is_png

    return sorted(families, key=unlikeliness)
