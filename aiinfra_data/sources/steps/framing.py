"""Joins the items of each list in the way that the shards' format needs."""

from dataclasses import replace

from aiinfra_data.sources.corpus import Corpus, Scan
from aiinfra_data.sources.files.reframing import reframed


def frame_lists(corpus: Corpus, scan: Scan) -> Corpus:
    samples, wanted = corpus.samples, scan.framing
    columns = [
        (replace(field, framing=wanted.name), reframed(field, samples.values[field.name], wanted))
        for field in samples.fields
        if field.kind == "list" and field.framing != wanted.name
    ]
    return replace(corpus, samples=samples.with_fields(columns)) if columns else corpus
