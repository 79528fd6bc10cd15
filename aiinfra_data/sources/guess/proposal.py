"""Defines what a guesser proposes."""

from typing import NamedTuple

from aiinfra_data.sources.description.layout import Layout


class Proposal(NamedTuple):
    meaning: str
    layout: Layout
    """It is added to the layout that gave the doubtful result."""
    overrules: bool = False
    """It says that the doubtful result is right. That is the way past a false alarm, and it is offered last."""
    is_likely: bool = False
    """The alarm is probably false, so the way past it is offered first."""
