"""Helps the tests of samples that are rows."""

from contextlib import closing, contextmanager
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from aiinfra_data import Layout
from aiinfra_data.host.processes import LocalEngine
from aiinfra_data.sources.corpus import Findings, Scan
from aiinfra_data.sources.files.discover import discover
from aiinfra_data.sources.files.source import named_sources
from aiinfra_data.sources.kinds.choice import corpus_of_listing
from aiinfra_data.sources.options import ImageOptions
from aiinfra_data.sources.scratch import Scratch
from aiinfra_data.stores import open_store
from tests.support import packed


def parquet_bytes(rows):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows), sink)
    return sink.getvalue().to_pybytes()


def rows_of(files, **layout):
    """Packs a tree, and gives its samples in the order of their keys, without the keys."""
    samples = packed(files, **layout)
    return [{name: value for name, value in samples[key].items() if name != "__key__"} for key in sorted(samples)]


@contextmanager
def scanned(source):
    """Gives a function that reads the source by a layout, with no audit, and returns the corpus and the findings."""
    with closing(Scratch(None)) as scratch, closing(LocalEngine(1)) as engine:
        first = Scan(Layout(), ImageOptions(), skip_errors=False, engine=engine, scratch=scratch)
        listing = discover(named_sources([open_store(source)]), first)

        def read(**layout):
            scan = replace(first, layout=Layout(**layout), findings=Findings())
            return corpus_of_listing(listing, scan), scan.findings

        yield read
