"""Reads loose files by the user's layout, and then goes on, adds a note or stops, as the audit finds."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from aiinfra_data.errors import AmbiguousSourceError, Offer, SourceError, UsageError, first_line
from aiinfra_data.sources.audit import audit
from aiinfra_data.sources.audit.doubt import stops
from aiinfra_data.sources.corpus import Corpus, Findings, Scan
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.files.discover import discover
from aiinfra_data.sources.files.listing import Listing, Sieve
from aiinfra_data.sources.files.source import Source
from aiinfra_data.sources.guess.known import marked_layouts
from aiinfra_data.sources.guess.patterns import pair_files
from aiinfra_data.sources.guess.proposal import Proposal
from aiinfra_data.sources.offers import Trials, best_of, describe, proposals_of, weight_of
from aiinfra_data.sources.survey.evidence import Evidence

ReadListing = Callable[[Listing, Scan], Corpus]
_WELL_KNOWN = "The source has the files of a well-known dataset"


class Judge:
    def __init__(self, sources: Sequence[Source], scan: Scan, read_listing: ReadListing) -> None:
        self._sources, self._scan, self._read_listing = sources, scan, read_listing
        self._listing: Listing | None = None

    def accepted_corpus(self) -> Corpus:
        """Returns the corpus with its offers, or raises AmbiguousSourceError if it would be wrong."""
        try:
            self._listing = discover(self._sources, self._scan)
            evidence = self._evidence(self._listing, self._scan)
        except (SourceError, UsageError) as error:
            raise self._with_offers(error) from None
        doubts = audit(evidence)
        corpus = replace(evidence.corpus, origin=None)
        if not doubts and _is_plain(evidence):
            return corpus
        trials = self._trials(evidence)
        guess = describe("", (), evidence)
        shipped = [offer for offer in self._shipped(trials) if _differs(offer, guess)]
        files = len(evidence.listing)
        if stopping := [doubt for doubt in doubts if stops(doubt, self._scan.layout)]:
            proposed = trials.of_proposals(stopping[0].proposals(), better_than=None, files=files)
            raise AmbiguousSourceError(stopping[0].text, offers=best_of(shipped, proposed))
        if shipped and _corrects(shipped[0], guess) and _leaves_all_to_guesses(self._scan.layout):
            as_guessed = [Proposal("The guess is right all the same", _stating(guess), overrules=True)]
            proposed = trials.of_proposals(as_guessed, better_than=None, files=files)
            problem = f"{_WELL_KNOWN}, and a guess would give {guess.gives}."
            raise AmbiguousSourceError(problem, offers=best_of(shipped, proposed))
        proposals = (proposal for doubt in doubts for proposal in doubt.proposals())
        proposed = trials.of_proposals(proposals, better_than=weight_of(doubts), files=files)
        offers = best_of(shipped, [offer for offer in proposed if _differs(offer, guess)])
        texts = [doubt.text for doubt in doubts] or [
            f"{_WELL_KNOWN}, whose layout gives another result." for _ in shipped[:1]
        ]
        return replace(corpus, doubts=texts, offers=offers)

    def _with_offers(self, error: SourceError | UsageError) -> Exception:
        """Returns the error to raise for a source that the stated layout cannot read at all."""
        trials = self._trials(None)
        shipped = self._shipped(trials)
        if not isinstance(error, AmbiguousSourceError):
            return AmbiguousSourceError(first_line(error), offers=shipped) if shipped else error
        proposals = list(proposals_of(error))
        if self._listing and not self._scan.layout.fields:
            proposals = [*pair_files(self._listing), *proposals]
        proposed = trials.of_proposals(proposals, better_than=None, files=len(self._listing or ()))
        return AmbiguousSourceError(error.problem, offers=best_of(shipped, proposed))

    def _trials(self, guessed: Evidence | None) -> Trials:
        return Trials(self._read, self._scan.layout, guessed, self._scan.progress)

    def _shipped(self, trials: Trials) -> list[Offer]:
        stated = self._scan.layout
        is_described = (
            stated.fields or stated.rows or not all(isinstance(each, str | os.PathLike) for each in stated.tables)
        )
        return [] if is_described or not self._listing else trials.of_shipped(marked_layouts(self._listing))

    def _read(self, layout: Layout) -> Evidence:
        scan = replace(self._scan, layout=layout, findings=Findings(), progress=False)
        if self._listing is None:
            return self._evidence(discover(self._sources, scan), scan)
        is_narrower = layout.exclude != self._scan.layout.exclude
        listing = Sieve(layout.exclude).sift(self._listing)[0] if is_narrower else self._listing
        if not len(listing):
            raise SourceError("The layout leaves out every file.")
        return self._evidence(listing, scan)

    def _evidence(self, listing: Listing, scan: Scan) -> Evidence:
        corpus = self._read_listing(listing, scan)
        assert corpus.origin, "Every kind of source records where its samples came from."
        return Evidence(corpus, corpus.origin, scan, stated=self._scan.layout)


def _leaves_all_to_guesses(layout: Layout) -> bool:
    return layout == Layout(exclude=layout.exclude, holdout=layout.holdout)


def _is_plain(evidence: Evidence) -> bool:
    """Says whether every file is a sample in a plain class, so that no other layout has more to give."""
    has_plain_classes = evidence.has_labels and not any("/" in name for name in evidence.corpus.classes)
    return has_plain_classes and not evidence.unlabelled and not len(evidence.unused)


def _differs(offer: Offer, guess: Offer) -> bool:
    return offer.gives != guess.gives or len(offer.fields) > len(guess.fields)


def _corrects(offer: Offer, guess: Offer) -> bool:
    """Says whether the offer shows that the guess mixes splits, invents classes, or has other samples."""
    are_torn = 3 * offer.samples <= 2 * guess.samples and len(offer.fields) > len(guess.fields)
    are_lumped = offer.samples >= 2 * guess.samples
    return (
        are_lumped
        or (len(offer.splits) > 1 and not guess.splits)
        or (bool(guess.classes) and not offer.classes)
        or are_torn
    )


def _stating(guess: Offer) -> Layout:
    """Returns the flags that say what was guessed. With any flag, a shipped layout is only offered in a note."""
    return Layout(label="folder" if guess.classes else "none") if guess.splits else Layout(splits="none")
