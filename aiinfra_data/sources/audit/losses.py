"""Finds out whether a proposed layout loses what the source holds, in which case it is never offered."""

import posixpath

import numpy as np

from aiinfra_data.dataset.fields import LABEL, NO_LABEL
from aiinfra_data.dataset.media import media_of
from aiinfra_data.sources.files.listing import Group, Listing
from aiinfra_data.sources.layout.split_words import split_word
from aiinfra_data.sources.survey.evidence import Evidence
from aiinfra_data.sources.survey.words import is_named_as_submission


def loses_samples(proposed: Evidence, guessed: Evidence | None) -> bool:
    """Compares a proposal with the first guess, if there is one. Excluding a medium loses it as well."""
    if any(map(is_named_as_submission, proposed.origin.joined)):
        return True
    if _loses_labels(proposed, guessed):
        return True
    if not proposed.are_files:
        return guessed is not None and _leaves_out_like_rows(proposed, guessed)
    if proposed.has_media:
        media = {media_of(group.extension) for group in proposed.keys.counts()}
        is_narrower = guessed is not None and len(proposed.listing) < len(guessed.listing)
        excludes = (
            guessed
            and is_narrower
            and _distinct_files(guessed.listing, media) != _distinct_files(proposed.listing, media)
        )
        return bool(excludes or len(proposed.media_among(proposed.origin.unused)))
    left_out = _kinds(proposed.listing.take(proposed.unused))
    tables = {posixpath.dirname(name) for sketch in proposed.sketches if sketch.file_columns for name in sketch.names}
    return any(kind in _kinds(proposed.keys) for kind, group in left_out.items() if group.folder not in tables)


def _loses_labels(proposed: Evidence, guessed: Evidence | None) -> bool:
    corpus = proposed.corpus
    if not proposed.unlabelled:
        return False
    has_label = corpus.samples.numbers[LABEL].filled(NO_LABEL) != NO_LABEL
    is_test = [split_word(name).lower().startswith("test") for name in corpus.splits]
    training = int(np.where(is_test, 0, np.bincount(corpus.split)).argmax())
    if not has_label[corpus.split == training].any() and not all(is_test):
        return True
    if not (guessed and guessed.has_labels and set(corpus.classes) == set(guessed.corpus.classes)):
        return False
    return len(guessed.corpus.samples) == len(corpus.samples) and proposed.unlabelled > guessed.unlabelled


def _leaves_out_like_rows(proposed: Evidence, guessed: Evidence) -> bool:
    kept = {piece.name for piece in proposed.origin.pieces}
    kept_fields = {piece.fields for piece in guessed.origin.pieces if piece.name in kept}
    left_out = [each for each in guessed.origin.pieces if each.name not in kept]
    return any(
        (each.split or each.fields in kept_fields) and not is_named_as_submission(each.name) for each in left_out
    )


def _distinct_files(listing: Listing, media: set[str | None]) -> set[tuple[tuple[str, ...], int]]:
    """Returns the folder, name and size of each file of these media. To leave out a second copy loses nothing."""
    files = listing.take(listing.where(lambda group: media_of(group.extension) in media - {None})).files
    return set(zip((tuple(name.split("/")[-2:]) for name in files.names.texts()), files.size.tolist(), strict=True))


def _kinds(listing: Listing) -> dict[tuple[int, str], Group]:
    """Files are of one kind if they lie equally deep and have one extension."""
    return {
        (group.folder.count("/") + bool(group.folder), group.extension.lower()): group for group in listing.counts()
    }
