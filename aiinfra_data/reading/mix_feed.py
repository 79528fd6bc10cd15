"""Carries out the order of a mix: each source is read by itself, and their samples are taken in turn."""

import json
import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np

from aiinfra_data.base.hashing import Ints, Purpose, digest, order_hash
from aiinfra_data.dataset.fields import KEY, LABEL, NO_LABEL, SOURCE, Sample
from aiinfra_data.errors import DatasetError, UsageError, one_line
from aiinfra_data.host.launchers import Rank
from aiinfra_data.reading.feed import Feed, Settings
from aiinfra_data.reading.mix import Mix
from aiinfra_data.reading.order.mixing import MixDivision, Source, divide_mix
from aiinfra_data.reading.order.position import Identity, Position
from aiinfra_data.reading.order.v1 import Arrangement
from aiinfra_data.reading.seeding import Transform
from aiinfra_data.reading.supply import SeededSamples
from aiinfra_data.reading.view import View

_LAST_PLACE = 2**52  # Up to here, a float holds the number of a place exactly.


class MixFeed(Feed):
    def __init__(self, mix: Mix, fields: Sequence[str] | None, settings: Settings) -> None:
        for name in ("whole_shards", "balance", "bucket_by"):
            if getattr(settings, name):
                raise UsageError(f"{name} cannot be used on a mix, whose shares decide each batch.", "Leave it out.")
        self.settings, self.name, self._samples = settings, "The mix", len(mix)
        self.classes, self.fields = list(mix.classes), _chosen_names(mix, fields)
        views = [_with_fields(each.view, self.fields) for each in mix.ingredients]
        # Two views of one dataset must not be read in the same order.
        seeds = order_hash(np.arange(len(views)), Purpose.SOURCES, settings.seed).tolist()
        self.supplies = [settings.supply(view, seed) for view, seed in zip(views, seeds, strict=True)]
        self._weights = [each.weight for each in mix.ingredients]
        self._labels = [each.labels if LABEL in self.fields else None for each in mix.ingredients]
        self._blank = dict.fromkeys([KEY, *self.fields])
        self.transform = _transform_of([each.transform for each in mix.ingredients])

        renumbered = [list(each.labels.values()) for each in mix.ingredients if each.labels]
        recipe = json.dumps([self._samples, self._weights, [view.digest for view in views], *renumbered])
        self.identity = Identity(
            fingerprint="+".join(view.dataset.fingerprint for view in views),
            seed=settings.seed,
            shuffle=settings.shuffle,
            parts=1,
            selection=f"the mix {digest(recipe.encode())}",
            lineages=tuple(view.dataset.lineage for view in views),
        )
        flows = [share * supply.sample_bytes for share, supply in zip(mix.shares, self.supplies, strict=True)]
        self.sample_bytes = sum(flows)
        # Half of the memory goes by bytes. The rest is shared evenly, so that small samples too come in large reads.
        self._memory_shares = [(flow / sum(flows) + 1 / len(flows)) / 2 for flow in flows]

    def arrangement(self, rank: Rank, workers: int = 1, batch: int = 1, drop_last: bool = False) -> Arrangement:
        windows = (self._samples_within(self.settings.window, source, workers) for source in range(len(self.supplies)))
        arrangement = self.settings.arrangement(rank, workers, batch, drop_last, window=1)
        return arrangement._replace(source_windows=tuple(windows))

    def divide(self, position: Position) -> MixDivision:
        if (position.epoch + 1) * self._samples > _LAST_PLACE:
            raise UsageError(f"The mix has no epoch {position.epoch}.", "Give it fewer samples.")
        *earlier, (arrangement, _) = position.legs
        sources = [
            Source(weight, supply.view.rows.size, partial(supply.epoch, costs=_no_costs))
            for weight, supply in zip(self._weights, self.supplies, strict=True)
        ]
        division = divide_mix(sources, self._samples, position.epoch, earlier, arrangement)
        self._refuse_too_few(position, division, self._samples)
        return division

    def read(self, position: Position, rank: Rank, worker: int, skip: int = 0) -> SeededSamples:
        (arrangement, steps), division = position.legs[-1], self.divide(position)
        lane = rank.number, (worker + steps) % arrangement.workers
        delivered = int(division.delivered(steps)[lane]) + skip
        with ExitStack() as stack:
            streams = [
                stack.enter_context(closing(self._read_source(source, position, division, lane, delivered)))
                for source in range(len(self.supplies))
            ]
            for source in division.sources(*lane, delivered):
                yield next(streams[source])

    def stand_in(self, bad: Sample, seed: int) -> Sample:
        return self._in_mix(self.supplies[bad[SOURCE]].any_sample(seed), bad[SOURCE])

    def shard_names(self, position: Position, rank: Rank) -> list[str]:
        raise UsageError("A mix has no list of shards.", "Ask a reader of one dataset.")

    def _read_source(
        self, source: int, position: Position, division: MixDivision, lane: tuple[int, int], delivered: int
    ) -> SeededSamples:
        settings, arrangement, supply = self.settings, division.arrangement, self.supplies[source]
        memory = int((settings.window + settings.prefetch) * self._memory_shares[source]) // arrangement.workers
        half_of_prefetch = self._samples_within(settings.prefetch // 2, source, arrangement.workers)
        at_once = min(max(arrangement.source_windows[source], half_of_prefetch), supply.view.rows.size)
        share = self._weights[source] / sum(self._weights)
        # A source's own epoch says whether its bytes will be read again.
        epoch = int((position.epoch + 1) * self._samples * share - 1) // supply.view.rows.size
        with supply.open(memory, epoch) as opened:
            windows = division.windows(source, *lane, delivered)
            with closing(opened.read(windows, at_once=at_once, batch=math.ceil(arrangement.batch * share))) as samples:
                yield from starmap(lambda seed, sample: (seed, self._in_mix(sample, source)), samples)

    def _in_mix(self, sample: Sample, source: int) -> Sample:
        sample = self._blank | sample
        sample[SOURCE] = source
        if (labels := self._labels[source]) and sample[LABEL] not in (NO_LABEL, None):
            if sample[LABEL] not in labels:
                raise DatasetError(
                    f"The label of {one_line(sample[KEY])} in source {source} of the mix has no class name.",
                    "Pack it with --classes that names every label.",
                )
            sample[LABEL] = labels[sample[LABEL]]
        return sample

    def _samples_within(self, size: int, source: int, workers: int) -> int:
        """Counts the samples of a source that fit in one worker's share of this memory."""
        return max(1, self.supplies[source].samples_within(int(size * self._memory_shares[source])) // workers)


class _TransformBySource:
    def __init__(self, transforms: Sequence[Transform | None]) -> None:
        self._transforms = transforms

    def __call__(self, sample: Sample) -> Any:
        transform = self._transforms[sample[SOURCE]]
        return transform(sample) if transform else sample


def _transform_of(transforms: Sequence[Transform | None]) -> Transform | None:
    return transforms[0] if all(each is transforms[0] for each in transforms) else _TransformBySource(transforms)


def _chosen_names(mix: Mix, fields: Sequence[str] | None) -> list[str]:
    if fields is None:
        return list(mix.fields)
    wanted = [name for name in ([fields] if isinstance(fields, str) else fields) if name not in (KEY, SOURCE)]
    if unknown := [name for name in wanted if name not in mix.fields]:
        raise UsageError(f"The mix has no field {unknown[0]!r}.", f"Its fields are: {', '.join(mix.fields)}.")
    return list(dict.fromkeys(wanted))


def _with_fields(view: View, names: Sequence[str]) -> View:
    return replace(view, fields=tuple(field for field in view.fields if field.name in names))


def _no_costs(measure: str, ids: Ints) -> Any:
    raise ValueError("A mix is neither balanced nor put in buckets.")
