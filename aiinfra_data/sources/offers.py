"""Tries the proposals for a source, and keeps as offers those that work and lose nothing."""

import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from aiinfra_data.base.progress import progress_bar
from aiinfra_data.dataset.fields import LABEL
from aiinfra_data.errors import AmbiguousSourceError, Offer, SourceError, UsageError
from aiinfra_data.sources.audit import audit
from aiinfra_data.sources.audit.doubt import Doubt, stops
from aiinfra_data.sources.audit.losses import loses_samples
from aiinfra_data.sources.description.flags import flags_of, layout_of_flags
from aiinfra_data.sources.description.layout import Layout
from aiinfra_data.sources.description.shipped import ShippedLayout
from aiinfra_data.sources.description.table import Table
from aiinfra_data.sources.description.toml_text import inline_toml
from aiinfra_data.sources.guess.proposal import Proposal
from aiinfra_data.sources.guess.tables import without_missing_files
from aiinfra_data.sources.layout.split_words import split_order
from aiinfra_data.sources.layout.table_keys import UnmatchedRowsError
from aiinfra_data.sources.layout.wildcards import escape
from aiinfra_data.sources.survey.evidence import Evidence

MOST_OFFERS = 4
_FEWEST_TRIES, _MOST_TRIES = 6, 24
_WEIGHT_OF_WRONG = 100
_FILES_IN_ALL_TRIES = 1_500_000

Read = Callable[[Layout], Evidence]
"""Reads the source by a layout, or fails as a pack with that layout would."""


@dataclass(frozen=True, order=True)
class _Candidate:
    lineage: tuple[int, ...]
    """Holds its place among the proposals for a doubt, and those of the proposals that it builds on."""
    proposal: Proposal = field(compare=False)


@dataclass(frozen=True)
class _Tried:
    offer: Offer
    proposal: Proposal
    weight: int
    """This is how much doubt remains."""
    lineage: tuple[int, ...]
    content: Hashable
    """Proposals that give the same dataset have the same content."""


@dataclass(frozen=True)
class Trials:
    read: Read
    stated: Layout
    guessed: Evidence | None
    """This is what the stated layout gave, unless it failed."""
    progress: bool

    def of_shipped(self, layouts: Iterable[ShippedLayout]) -> list[Offer]:
        offers = []
        for shipped in layouts:
            flags = ("--layout", shipped.name)
            # Flags win over --layout wherever they stand on the command line.
            layout = layout_of_flags(flags).merged(self.stated)
            try:
                evidence = self.read(layout)
            except (SourceError, UsageError):
                continue
            if not (loses_samples(evidence, None) or any(stops(doubt, layout) for doubt in audit(evidence))):
                offers.append(describe(shipped.about, flags, evidence))
        return offers

    def of_proposals(self, proposals: Iterable[Proposal], *, better_than: int | None, files: int) -> list[Offer]:
        """Tries the proposals, and those for the doubts that each leaves. With `better_than`, less must remain."""
        waiting = [_Candidate((number,), proposal) for number, proposal in enumerate(proposals)]
        seen: set[frozenset[str]] = set()
        tried: list[_Tried] = []
        tries = min(_MOST_TRIES, max(_FEWEST_TRIES, _FILES_IN_ALL_TRIES // max(1, files)))
        with progress_bar("Trying other layouts", None, self.progress and bool(waiting), " tries") as advance:
            while waiting:
                candidate = heapq.heappop(waiting)
                flags = flags_of(self._keeping_joins(candidate.proposal.layout))
                # The way past a false alarm is tried even when no tries are left.
                is_way_past = candidate.proposal.overrules and len(seen) < 2 * tries
                if frozenset(flags) in seen or (len(seen) >= tries and not is_way_past):
                    continue
                if candidate.proposal.overrules and better_than is not None:
                    continue
                seen.add(frozenset(flags))
                result, next_proposals = self._try(candidate, flags)
                tried += [result] if result else []
                for number, proposal in enumerate(next_proposals):
                    combined = _combined(candidate.proposal, proposal)
                    heapq.heappush(waiting, _Candidate((*candidate.lineage, number), combined))
                advance(1)
        return _best_tried(tried, better_than)

    def _keeping_joins(self, layout: Layout) -> Layout:
        """Once a table is described, none joins by itself. So those that did are named too."""
        if not self.guessed or self.stated.tables or not any(isinstance(each, Table) for each in layout.tables):
            return layout
        return Layout(tables=[Table(escape(name)) for name in self.guessed.origin.joined]).merged(layout)

    def _try(self, candidate: _Candidate, flags: tuple[str, ...]) -> tuple[_Tried | None, list[Proposal]]:
        """Returns the result if it may be offered, and the proposals that could improve on it."""
        meaning, _, overrules, _ = candidate.proposal
        try:
            # The very flags that will be printed are read back, so that the offer is what was tried.
            layout = self.stated.merged(layout_of_flags(flags))
            evidence = self.read(layout)
        except AmbiguousSourceError as error:
            return None, list(proposals_of(error))
        except UnmatchedRowsError:
            return None, list(without_missing_files(candidate.proposal.layout))
        except (SourceError, UsageError):
            return None, []
        if loses_samples(evidence, self.guessed):
            return None, []
        doubts = audit(evidence)
        wrong = [doubt for doubt in doubts if (stops(doubt, layout) if overrules else doubt.is_wrong)]
        if wrong:
            proposals = list(wrong[0].proposals())
            return None, [each for each in proposals if overrules or not each.overrules] or proposals
        offer = describe(meaning, flags, evidence)
        content = offer.gives, frozenset(offer.fields), int(evidence.corpus.samples.payload().sum())
        result = _Tried(offer, candidate.proposal, weight_of(doubts), candidate.lineage, content)
        improvements = () if overrules else (each for doubt in doubts for each in doubt.proposals())
        return result, [each for each in improvements if not each.overrules]


def _best_tried(tried: list[_Tried], better_than: int | None) -> list[Offer]:
    """Returns the results that leave the least doubt, and then one way past a false alarm."""
    results = [
        each for each in tried if not each.proposal.overrules and (better_than is None or each.weight < better_than)
    ]
    least = min((each.weight for each in results), default=0)
    best = [each for each in results if each.weight == least]
    fewest_unlabelled = min((each.offer.unlabelled for each in best if LABEL in each.offer.fields), default=0)
    best = [each for each in best if each.offer.unlabelled <= fewest_unlabelled]
    # A result that overrules one doubt and still raises another is not what anyone wants, if there is a better one.
    ways_past = [each for each in tried if each.proposal.overrules and (len(each.lineage) == 1 or not best)]
    ways_past.sort(key=lambda each: each.weight if not best else 0)
    by_content: dict[Hashable, Offer] = {}
    for each in sorted([*best, *ways_past[:1]], key=lambda each: not each.proposal.is_likely):
        by_content.setdefault(each.content, each.offer)
    return list(by_content.values())


def weight_of(doubts: Iterable[Doubt]) -> int:
    return sum(_WEIGHT_OF_WRONG if doubt.is_wrong else doubt.weight for doubt in doubts)


def proposals_of(error: AmbiguousSourceError) -> Iterator[Proposal]:
    """Leaving files out is a last resort, unless the error puts it before other readings."""
    for number, (meaning, flags) in enumerate(error.readings):
        excludes = "--exclude" in flags
        is_likely = excludes and number == 0 and len(error.readings) > 1
        yield Proposal(meaning, layout_of_flags(flags), overrules=excludes, is_likely=is_likely)


def best_of(shipped: list[Offer], proposed: list[Offer]) -> list[Offer]:
    """Puts the shipped layouts first. The last offer is always kept, since it may be the way past a false alarm."""
    results = {(offer.gives, frozenset(offer.fields)) for offer in shipped}
    offers = [*shipped, *(offer for offer in proposed if (offer.gives, frozenset(offer.fields)) not in results)]
    return offers if len(offers) <= MOST_OFFERS else [*offers[: MOST_OFFERS - 1], offers[-1]]


def describe(meaning: str, flags: tuple[str, ...], evidence: Evidence) -> Offer:
    corpus = evidence.corpus
    counts = zip(corpus.splits, np.bincount(corpus.split).tolist(), strict=True)
    return Offer(
        meaning=meaning,
        flags=flags,
        layout=inline_toml(evidence.scan.layout.to_json()),
        samples=len(corpus.samples),
        splits={name: count for name, count in sorted(counts, key=lambda pair: split_order(pair[0])) if name},
        classes=list(corpus.classes),
        unlabelled=evidence.unlabelled,
        fields=[field.name for field in corpus.samples.fields],
    )


def _combined(first: Proposal, second: Proposal) -> Proposal:
    meaning = f"{first.meaning}; {second.meaning[:1].lower()}{second.meaning[1:]}"
    return Proposal(meaning, first.layout.merged(second.layout), first.overrules or second.overrules)
