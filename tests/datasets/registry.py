"""Lists all miniatures by name."""

from tests.datasets import (
    downloads,
    further_others,
    further_pictures,
    plain,
    reported_arrays,
    reported_classes,
    reported_scenes,
    reported_sounds,
    reported_texts,
)
from tests.datasets.miniature import Miniature, assert_right


def _miniatures_in(*modules):
    return {each.name: each for module in modules for each in vars(module).values() if isinstance(each, Miniature)}


# These are the layouts that release 1 read wrongly.
REPORTED = _miniatures_in(reported_arrays, reported_classes, reported_scenes, reported_sounds, reported_texts)
MINIATURES: dict[str, Miniature] = REPORTED | _miniatures_in(downloads, further_others, further_pictures, plain)


def check(name, dataset_path):
    """Fails unless the dataset is what the miniature should give, whatever its fields are called."""
    assert_right(MINIATURES[name].right, dataset_path)
