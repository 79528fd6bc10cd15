"""Judges one reading of a source, whoever proposed it. A new doubt is a function, and an item in CHECKS."""

from collections.abc import Callable, Iterator

from aiinfra_data.sources.audit import classes, files, pairs, rows, splits, tables
from aiinfra_data.sources.audit.doubt import Doubt, Topic, settled_topics
from aiinfra_data.sources.survey.evidence import Evidence

Check = Callable[[Evidence], Iterator[Doubt]]

# What the samples are comes first, since their splits and labels depend on it.
CHECKS: tuple[tuple[Topic, Check], ...] = (
    (Topic.SAMPLES, tables.files_named_by_rows),
    (Topic.SAMPLES, pairs.numbered_keys),
    (Topic.FOLDERS, files.copy_within_itself),
    (Topic.SAMPLES, pairs.pairs_in_one_folder),
    (Topic.FOLDERS, pairs.pairs_across_folders),
    (Topic.FOLDERS, pairs.folders_that_are_samples),
    (Topic.SAMPLES, rows.records_left_out),
    (Topic.SAMPLES, files.others_outweigh),
    (Topic.SAMPLES, files.tables_outweigh),
    (Topic.SAMPLES, files.tables_as_one_sample),
    (Topic.SAMPLES, files.opaque_files),
    (Topic.SAMPLES, files.stray_media),
    (Topic.SAMPLES, files.half_empty_samples),
    (Topic.SAMPLES, rows.unlike_files),
    (Topic.HEADER, rows.headers),
    (Topic.SPLITS, rows.files_with_no_split),
    (Topic.SAMPLES, rows.folders_with_their_own_splits),
    (Topic.SPLITS, splits.folders_named_like_splits),
    (Topic.LABELS, classes.folders_that_are_no_classes),
    (Topic.SPLITS, splits.splits_in_a_field),
    (Topic.SPLITS, splits.splits_in_tables),
    (Topic.SPLITS, splits.splits_in_file_names),
    (Topic.SPLITS, splits.splits_in_other_files),
    (Topic.SPLITS, splits.samples_in_no_split),
    (Topic.SAMPLES, files.stray_files),
    (Topic.UNUSED, tables.unused_lists_of_files),
    (Topic.UNUSED, tables.unjoined_tables),
    (Topic.LABELS, classes.two_facts_in_one_class),
    (Topic.LABELS, classes.labels_in_file_names),
    (Topic.LABELS, classes.labels_left_unused),
)


def audit(evidence: Evidence) -> list[Doubt]:
    """Returns the doubts on all that the user's own layout leaves open, with the wrong before the incomplete."""
    settled = settled_topics(evidence.stated)
    doubts = [doubt for topic, check in CHECKS if topic not in settled for doubt in check(evidence)]
    doubts += files.media_left_out(evidence)
    return sorted(doubts, key=lambda doubt: not doubt.is_wrong)
