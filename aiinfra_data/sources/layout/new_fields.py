"""Guards the fields that the data gives rise to: none may take another's name, and their number must be in bounds."""

from collections.abc import Container

from aiinfra_data.errors import SourceError

_FREE_PLACES = 5_000_000
_PLACES_FOR_EACH_VALUE = 100


def free_name(wanted: str, taken: Container[str]) -> str:
    """Returns the wanted name, with a number added if it is taken."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    return name


def require_mostly_used(what: str, *, fields: int, samples: int, values: int, advice: str) -> None:
    """Fails if there are many fields that nearly no sample has, since every sample has a place for every field."""
    if fields * samples > _FREE_PLACES + _PLACES_FOR_EACH_VALUE * (samples + values):
        raise SourceError(
            f"{what} would give {samples:,} samples {fields:,} or more fields, nearly all of them empty.", advice
        )
