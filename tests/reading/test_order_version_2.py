"""The pure plans of weights, mixes, buckets and padding, against what they promise."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from aiinfra_data.reading.order.blend import blend_of
from aiinfra_data.reading.order.draws import Draws, Expectations
from aiinfra_data.reading.order.mixing import Source, divide_mix
from aiinfra_data.reading.order.v1 import Arrangement, Leg, divide
from tests.reading.test_order import arrangements, batches, epoch_of, everything, shard_counts

small = st.integers(1, 4)


def drawn(weights, shards, epoch):
    draws = Draws(Expectations(np.array(weights, float), np.cumsum([0, *shards])), seed=3, epoch=epoch)
    ids = [np.arange(first, first + count) for first, count in zip(draws.firsts, draws.counts, strict=True)]
    return [draws.samples(each) for each in ids]


@given(st.lists(st.lists(st.sampled_from([0, 1e-9, 0.3, 1, 2, 7, 500]), max_size=20), min_size=1, max_size=5), small)
def test_each_sample_is_drawn_its_expected_number_of_times_rounded(shards, epoch):
    weights = np.array(sum(shards, []))
    assume(weights.any())
    counts = np.bincount(np.concatenate(drawn(weights, map(len, shards), epoch)), minlength=len(weights))
    expected = weights / weights.sum() * len(weights)
    assert counts.sum() == len(weights)
    assert (np.floor(expected + 1e-12) <= counts).all()
    assert (counts <= np.ceil(expected - 1e-12)).all()


def test_the_rounding_is_fair_and_new_in_each_epoch():
    weights = np.array([0.25, 0.5, 1.5, 1.75] * 5)
    epochs = np.array([np.bincount(np.concatenate(drawn(weights, [12, 8], n)), minlength=20) for n in range(400)])
    assert epochs.mean(axis=0) == pytest.approx(weights, abs=0.09)
    assert len({tuple(counts) for counts in epochs}) > 300


def test_copies_go_to_different_pieces_that_each_have_the_right_blend():
    is_rare = np.random.default_rng(0).random(80_000) < 0.05
    pieces = drawn(np.where(is_rare, 1 / is_rare.sum(), 1 / (~is_rare).sum()), [70_000, 10_000], 0)
    assert all(is_rare[piece].mean() == pytest.approx(0.5, abs=0.06) for piece in pieces)
    assert sum(len(piece) - len(set(piece.tolist())) for piece in pieces) < 800


@given(st.lists(st.integers(1, 2**40) | st.integers(0, 9), min_size=1, max_size=12), st.integers(0, 10**15))
def test_a_blend_keeps_each_share_in_every_stretch(weights, start):
    assume(any(weights))
    blend = blend_of(tuple(weights))
    sources = blend.sources_of(start, start + 500)
    for source, weight in enumerate(weights):
        so_far = np.cumsum([0, *(sources == source)])
        counts = blend.count(source, start + np.arange(501))
        assert (counts - counts[0] == so_far).all()
        assert np.ptp(so_far - np.arange(501) * (weight / sum(weights))) <= (2 if len(weights) <= 4 else 2.25)


@st.composite
def mixes(draw):
    counts = draw(st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=3), min_size=1, max_size=3))
    weights = [draw(st.integers(1, 9)) for _ in counts]
    epochs = [lambda number, own=own: epoch_of(own, number) for own in counts]
    return list(map(Source, weights, map(sum, counts), epochs)), draw(st.integers(1, 70))


def mix_arrangements(remainder):
    windows = st.tuples(*[st.integers(1, 9)] * 3)
    return st.builds(
        lambda world, workers, batch, own: Arrangement(world, workers, batch, 1, None, remainder, source_windows=own),
        *(small, small, small, windows),
    )


def mix_steps(division, sources, after=0):
    """Lists each step's batches of (source, its epoch, id), rank after rank, as DataLoaders would give them."""
    arrangement = division.arrangement

    def lane(rank, worker):
        delivered = int(division.delivered(after)[rank, worker])
        windows = (division.windows(source, rank, worker, delivered) for source in range(len(sources)))
        streams = [[(epoch, id_) for epoch, ids in own for id_ in ids.tolist()] for own in windows]
        samples = [(source, *streams[source].pop(0)) for source in division.sources(rank, worker, delivered)]
        assert not any(streams)
        return iter(samples)

    lanes = {place: lane(*place) for place in np.ndindex(arrangement.world, arrangement.workers)}
    return [
        [list(islice(lanes[rank, step % arrangement.workers], arrangement.batch)) for rank in range(arrangement.world)]
        for step in range(after, division.steps(0))
    ]


def flat(steps):
    return [sample for step in steps for batch in step for sample in batch]


def assert_no_early_repeat(sources, samples):
    for number, source in enumerate(sources):
        ids = [id_ for own, _, id_ in samples if own == number]
        for first in range(0, len(ids), source.epoch_size):
            own_epoch = ids[first : first + source.epoch_size]
            assert len(set(own_epoch)) == len(own_epoch)
            assert max(own_epoch) < source.epoch_size


@settings(max_examples=40)
@given(mixes(), mix_arrangements("keep"))
def test_a_mix_keeps_its_shares_and_no_source_repeats_early_across_epochs(mix, arrangement):
    sources, length = mix
    epochs = [mix_steps(divide_mix(sources, length, number, [], arrangement), sources) for number in range(2)]
    assert [len(flat(steps)) for steps in epochs] == [length] * 2
    assert_no_early_repeat(sources, flat(sum(epochs, [])))
    total = sum(source.weight for source in sources)
    for batch in (batch for steps in epochs for step in steps for batch in step):
        counts = Counter(source for source, _, _ in batch)
        assert all(abs(counts[n] - len(batch) * each.weight / total) <= 2 for n, each in enumerate(sources))


@settings(max_examples=40)
@given(mixes(), st.sampled_from(["drop", "repeat", "pad"]).flatmap(mix_arrangements), st.integers(0, 9))
def test_a_mix_gives_equal_steps_and_resumes_identically(mix, arrangement, after):
    sources, length = mix
    division = divide_mix(sources, length, 1, [], arrangement)
    steps = mix_steps(division, sources)
    assert all(len(set(map(len, step))) == 1 for step in steps)
    assert len(flat(steps)) == length - division.dropped + division.repeated
    assert len(set(flat(steps))) == len(flat(steps))
    padding = sum(id_ < 0 for _, _, id_ in flat(steps))
    assert padding == (-length % arrangement.world if arrangement.remainder == "pad" else 0)
    assert mix_steps(division, sources, min(after, len(steps))) == steps[after:]


@settings(max_examples=50)
@given(mixes(), st.lists(st.tuples(mix_arrangements("keep"), st.integers(0, 5)), min_size=2, max_size=4))
def test_a_mix_under_other_layouts_gives_each_remaining_sample_once(mix, changes):
    (sources, length), earlier, seen = mix, [], []
    for arrangement, steps in [*changes[:-1], (changes[-1][0], None)]:
        seen += flat(mix_steps(divide_mix(sources, length, 0, earlier, arrangement), sources)[:steps])
        earlier.append(Leg(arrangement, steps))
    assert sorted(seen) == sorted(flat(mix_steps(divide_mix(sources, length, 0, [], changes[0][0]), sources)))
    assert_no_early_repeat(sources, seen)


@settings(max_examples=50)
@given(shard_counts, st.lists(st.tuples(arrangements(st.just("pad"), st.booleans()), st.integers(0, 9)), min_size=1))
def test_without_the_padding_each_sample_comes_once_under_any_layouts(counts, changes):
    assume(len(counts) >= changes[0][0].world)
    epoch, earlier, seen = epoch_of(counts), [], []
    for arrangement, steps in changes[:-1][:3]:
        seen += everything(divide(epoch, earlier, arrangement), steps)
        earlier.append(Leg(arrangement, steps))
    assume(earlier or len(counts) >= changes[-1][0].world)
    last = divide(epoch, earlier, changes[-1][0])
    assert len(set(last.counts)) == 1
    assert sorted(id_ for id_ in seen + everything(last) if id_ >= 0) == list(range(sum(counts)))


@given(shard_counts, arrangements(st.just("keep")))
def test_the_buckets_of_a_window_do_not_overlap(counts, arrangement):
    arrangement = arrangement._replace(balance=None, bucket_by="bytes", window=400, workers=1)
    epoch = epoch_of(counts)
    division = divide(epoch, [], arrangement)
    assert sorted(everything(division)) == list(range(sum(counts)))
    full = [batch for batch in batches(division, 0) if len(batch) == arrangement.batch]
    lengths = sum(sorted(sorted(epoch.costs("bytes", np.array(batch))) for batch in full), [])
    assert lengths == sorted(lengths)
