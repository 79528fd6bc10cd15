"""Finds out whether a proposed layout loses what the source holds, in which case it is never offered."""

import posixpath

import numpy as np

from aiinfra_data.sources.files.listing import Group, Listing
from aiinfra_data.sources.survey.evidence import Evidence
from aiinfra_data.sources.survey.words import is_named_as_submission


def loses_samples(proposed: Evidence, guessed: Evidence | None) -> bool:
    """Compares a proposal with the first guess, if there is one. Excluding a medium loses it as well."""
    if any(map(is_named_as_submission, proposed.origin.joined)):
        return True
    if guessed and _loses_labels(proposed, guessed):
        return True
    if not proposed.are_files:
        return guessed is not None and _leaves_out_like_rows(proposed, guessed)
    if proposed.has_media:
        excluded = guessed and _count_media(guessed) > _count_media(proposed)
        return bool(excluded or len(proposed.media_among(proposed.origin.unused)))
    left_out = _kinds(proposed.listing.take(proposed.unused))
    tables = {posixpath.dirname(name) for sketch in proposed.sketches if sketch.file_columns for name in sketch.names}
    return any(kind in _kinds(proposed.keys) for kind, group in left_out.items() if group.folder not in tables)


def _loses_labels(proposed: Evidence, guessed: Evidence) -> bool:
    are_same_samples = len(guessed.corpus.samples) == len(proposed.corpus.samples)
    are_same_classes = set(proposed.corpus.classes) == set(guessed.corpus.classes)
    return guessed.has_labels and are_same_samples and are_same_classes and proposed.unlabelled > guessed.unlabelled


def _leaves_out_like_rows(proposed: Evidence, guessed: Evidence) -> bool:
    kept = {piece.name for piece in proposed.origin.pieces}
    kept_fields = {piece.fields for piece in guessed.origin.pieces if piece.name in kept}
    left_out = [each for each in guessed.origin.pieces if each.name not in kept]
    return any(
        (each.split or each.fields in kept_fields) and not is_named_as_submission(each.name) for each in left_out
    )


def _count_media(evidence: Evidence) -> int:
    return len(evidence.media_among(np.arange(len(evidence.listing))))


def _kinds(listing: Listing) -> dict[tuple[int, str], Group]:
    """Files are of one kind if they lie equally deep and have one extension."""
    return {
        (group.folder.count("/") + bool(group.folder), group.extension.lower()): group for group in listing.counts()
    }
