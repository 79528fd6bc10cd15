"""Gives the function of an append the class ids that it saw when the dataset was made."""

from aiinfra_data.errors import SourceError, some_of
from aiinfra_data.sources.corpus import Corpus, Scan
from aiinfra_data.sources.layout.labels import with_classes
from aiinfra_data.sources.options import MapOptions


def with_earlier_ids(corpus: Corpus, scan: Scan, options: MapOptions) -> Corpus:
    """A source numbers only its own classes, so its id 0 may be another class than the first source's."""
    earlier = options.earlier_classes
    if not (earlier and corpus.classes):
        return corpus
    classes = tuple(dict.fromkeys((*earlier, *corpus.classes)))
    # Only a dataset that keeps the source's classes remembers which id a new one got.
    if (new := classes[len(earlier) :]) and earlier != scan.known_classes and not scan.layout.classes:
        raise SourceError(
            f"The source has new classes: {some_of(new)}. The dataset does not keep the labels that the function "
            f"{options.name} is given, so a later append could give their ids to other classes.",
            f"Give --classes a file that lists all classes, starting with {some_of(earlier)}, in every append. "
            "If the function needs no labels, add --label none.",
        )
    return with_classes(corpus, classes)
