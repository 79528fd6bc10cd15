"""Reads a source as the dataset's own was read, and gives its samples the dataset's fields, classes and splits."""

from dataclasses import replace

import numpy as np

from aiinfra_data.base.strings import Strings
from aiinfra_data.dataset.fields import LABEL, NO_LABEL, NUMBER_TYPES, Field
from aiinfra_data.dataset.manifest import Manifest
from aiinfra_data.dataset.sample_table import Entries, Samples
from aiinfra_data.errors import SourceError, UsageError, one_line, some_of
from aiinfra_data.sources.corpus import UNASSIGNED, Corpus, Scan, number_splits
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.layout.labels import LABEL_FIELD, with_classes, with_labels
from aiinfra_data.sources.options import (
    DEFAULT_QUALITY,
    KEYS_BESIDE_LAYOUT,
    MAP_CLASSES_KEY,
    MAP_KEY,
    SIZE_FIELDS_KEY,
    ImageOptions,
    about_function,
    layout_for_changes,
)
from aiinfra_data.sources.tables.cells import column_values, concat_samples, store_column

# The dataset's own classes count, and a holdout is made when it is known which samples are new.
_NOT_FOR_THE_SCAN = (*KEYS_BESIDE_LAYOUT, "classes", "holdout")
_ONLY_FOR_FILES = ("fields", "optional_fields", "tables", "rows", "exclude", "zip_encoding")


def scan_like(root: Manifest, scan: Scan, *, has_files: bool, is_packed: bool) -> Scan:
    """Fills in what the options leave out from those that the dataset was packed with."""
    stored = layout_for_changes(root.layout)
    if MAP_KEY in stored and not (scan.map or is_packed):
        raise UsageError(
            f"The dataset's samples were made by the function {one_line(stored[MAP_KEY])}, which it does not hold.",
            "Give that function again with --map.",
        )
    if scan.map:
        scan = replace(scan, map=replace(scan.map, earlier_classes=tuple(stored.get(MAP_CLASSES_KEY, root.classes))))
    recorded = {name: value for name, value in stored.items() if name not in _NOT_FOR_THE_SCAN}
    if not has_files:
        recorded = {name: value for name, value in recorded.items() if name not in _ONLY_FOR_FILES and not is_packed}
    given = {name: value for name, value in scan.layout.to_json().items() if name != "holdout"}
    images = replace(ImageOptions.from_json(stored), check=scan.images.check)
    has_other_options = scan.images.changes_pictures and scan.images != images
    has_other_quality = scan.images.quality not in (DEFAULT_QUALITY, images.quality)
    if images.changes_pictures and (has_other_options or has_other_quality):
        raise UsageError(
            f"The dataset's pictures were packed with other options: {images.to_json()}.",
            "Leave the options for pictures out, and those are used.",
        )
    if has_files and stored.get(SIZE_FIELDS_KEY) and not (images.resize or scan.images.resize):
        raise UsageError(
            "The dataset is a copy of one whose pictures were resized, and it does not record to what size.",
            "Give the same --resize as in the first pack.",
        )
    return replace(
        scan,
        layout=Layout.from_json(recorded | given),
        images=images if images.changes_pictures else scan.images,
        known_classes=root.classes,
        records_sizes=SIZE_FIELDS_KEY in root.layout,
    )


def note_other_function(root: Manifest, scan: Scan) -> None:
    earlier = layout_for_changes(root.layout).get(MAP_KEY)
    if scan.map and scan.map.name != earlier:
        others = f"by {one_line(earlier)}" if earlier else "without one"
        scan.findings.note(f"The function {scan.map.name} makes the new samples. The first were made {others}.")


def with_classes_of(root: Manifest, corpus: Corpus) -> Corpus:
    """Keeps the dataset's class ids, and puts new classes after them."""
    if LABEL_FIELD not in root.fields or LABEL_FIELD not in corpus.samples.fields:
        return replace(corpus, classes=root.classes)
    function_gives_numbers = MAP_CLASSES_KEY in about_function(root.layout) and not root.classes
    if function_gives_numbers and corpus.classes == corpus.map_classes:
        # The function happens to leave the labels of this source as they are, so they have kept their names.
        corpus = replace(corpus, classes=())
    if corpus.classes and not root.classes:
        raise SourceError(
            f"The dataset's labels are plain numbers, and the source's are names: {some_of(corpus.classes)}.",
            "Append a source with the same kind of labels, or add --label none.",
        )
    classes = tuple(dict.fromkeys((*root.classes, *corpus.classes)))
    return with_classes(corpus, classes) if classes else corpus


def with_fields_of(root: Manifest, samples: Samples, scan: Scan) -> Samples:
    """Returns the samples with exactly the dataset's fields. Values are converted only where nothing is lost."""
    own, wanted = ({field.name: field for field in each.fields} for each in (samples, root))
    if unknown := [name for name in own if name not in wanted]:
        raise SourceError(
            f"The source has fields that the dataset lacks: {some_of(unknown)}. It has {some_of(list(wanted), 12)}.",
            "Add --label none."
            if unknown == [LABEL]
            else "Leave such files out with --exclude, and such columns with the table's `keep` in --layout. "
            "To keep them, give a stored sample a value with `aiinfra update` first, or pack everything anew.",
        )
    if LABEL_FIELD in root.fields and LABEL not in own:
        samples = with_labels(samples, np.full(len(samples), NO_LABEL))
    spool = scan.scratch.new_spool()
    for name, field in own.items():
        # A column of digits alone is read as numbers, where a longer one was text.
        if (field.kind, wanted[name].kind) == ("int", "str"):
            texts = [None if value is None else str(value) for value in column_values(samples, name)]
            samples = samples.with_fields(filter(None, [store_column(name, texts, spool)]))
    joined = concat_samples([_no_samples(root.fields), samples], spool)
    for field in joined.fields:
        if replace(field, extension="") != replace(wanted[field.name], extension=""):
            raise SourceError(
                f"The source has {one_line(own[field.name].describe())}, and the dataset has "
                f"{one_line(wanted[field.name].describe())}.",
                "Make the values alike, or pack the dataset and the source together as a new dataset.",
            )
    return Samples.of(joined.keys, [(field, joined.column(field)) for field in root.fields])


def with_splits_of(root: Manifest, corpus: Corpus, split: str | None) -> Corpus:
    """Gives `split` to the samples that have none. Raises an error if they would not fit the dataset's splits."""
    own = [name for name in corpus.splits if name not in ("", UNASSIGNED)]
    if not root.splits:
        if own or split:
            raise UsageError(
                f"The dataset has no splits, so it cannot take samples of {some_of(own or [split or ''])}.",
                "Add --splits none and leave --split out, or pack the dataset anew with --holdout.",
            )
        return replace(corpus, splits=("",), split=np.zeros(len(corpus.samples), np.int32))
    if split is not None and len(own) == len(corpus.splits) and own != [split]:
        raise UsageError(
            f"The source has splits of its own: {some_of(own)}.", "Leave --split out, or add --splits none."
        )
    fallback = split or (next(iter(root.splits)) if len(root.splits) == 1 and not own else "")
    if corpus.splits == ("",) and not fallback:
        raise UsageError(
            f"The source has no splits, and the dataset has several: {some_of(list(root.splits))}.",
            "Say with --split NAME where its samples go.",
        )
    splits, numbers = number_splits([name if name in own else fallback or name for name in corpus.splits], corpus.split)
    return replace(corpus, splits=splits, split=numbers)


def _no_samples(fields: tuple[Field, ...]) -> Samples:
    columns = (
        np.ma.MaskedArray(np.zeros(0, NUMBER_TYPES[field.kind])) if field.is_number else Entries.missing(0)
        for field in fields
    )
    return Samples.of(Strings.blank(0), zip(fields, columns, strict=True))
