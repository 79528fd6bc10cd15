"""Words the next step for a file that cannot be read."""

from aiinfra_data.errors import shell_command
from aiinfra_data.sources.files.listing import exclude_flags


def or_exclude(remedy: str, name: str) -> str:
    return f"{remedy}, or leave it out with: {shell_command(exclude_flags(name))}"
