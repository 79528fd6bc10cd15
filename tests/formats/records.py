"""Reads and writes TFRecord files with stock libraries only."""

import struct
from pathlib import Path

from tfrecord import TFRecordWriter
from tfrecord.example_pb2 import Example
from tfrecord_slow.reader import TfrecordReader


def examples_in(folder):
    """Yields the features of each record as a kind and a list. The reader checks both checksums of a record."""
    for path in sorted(Path(folder).glob("*.tfrecord")):
        with TfrecordReader.open(path, check_integrity=True) as reader:
            for record in reader:
                features = Example.FromString(bytes(record)).features.feature
                kinds = {name: feature.WhichOneof("kind") for name, feature in features.items()}
                yield {name: (kind, list(getattr(features[name], kind).value)) for name, kind in kinds.items()}


def example(**features):
    """Takes each feature as a pair of its kind and its list."""
    described = {name: {kind: {"value": values}} for name, (kind, values) in features.items()}
    return Example(features={"feature": described}).SerializeToString(deterministic=True)


def framed(*records):
    pieces = (piece for record in records for piece in (struct.pack("<Q", len(record)), record))
    return b"".join(piece + TFRecordWriter.masked_crc(piece) for piece in pieces)
