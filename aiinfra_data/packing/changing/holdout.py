"""Gives the samples of an append their splits, in a dataset that was packed with `--holdout`."""

from collections.abc import Mapping
from contextlib import closing

from aiinfra_data.dataset.sample_table import Samples
from aiinfra_data.host.processes import LocalEngine
from aiinfra_data.sources.corpus import Corpus
from aiinfra_data.sources.description.shares import REST
from aiinfra_data.sources.steps.holdout import divide, split_to_divide


def continue_holdout(new: Corpus, stored: Mapping[str, Samples], holdout: Mapping[str, float]) -> Corpus:
    """Returns `new` with splits that bring each class near its shares again. No stored sample moves.

    A new file that equals a stored one goes to that one's split. A new sample keeps a split that its source gives it,
    unless that is the split from which the holdout was taken.

    Args:
        new: Holds only the samples to append, with the dataset's class ids. It was scanned without the holdout.
        stored: Gives the present samples of each split. Their entries hold checksums.
        holdout: Gives the share of each split that is held out.
    """
    if not (holdout and len(new.samples)):
        return new
    rest = split_to_divide([name for name in stored if name not in holdout]) or REST
    with closing(LocalEngine(1)) as engine:
        return divide(new, stored, holdout, rest, engine, progress=False)
