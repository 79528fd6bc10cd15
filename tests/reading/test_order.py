"""The pure plan, against what it promises."""

from collections import Counter
from itertools import chain, islice

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from aiinfra_data.base.hashing import Purpose, order_hash, permutation
from aiinfra_data.reading.order.v1 import Arrangement, Epoch, Leg, ShardLine, divide
from aiinfra_data.reading.order.whole_shards import share_out

shard_counts = st.lists(st.integers(1, 40), min_size=1, max_size=9)


def arrangements(remainder=st.sampled_from(["drop", "repeat", "keep"]), whole_shards=st.just(False)):  # noqa: B008
    small = st.integers(1, 4)
    balance = st.sampled_from([None, "bytes"])
    return st.builds(Arrangement, small, small, small, small, balance, remainder, whole_shards, st.just(False))


def epoch_of(counts, number=0, shuffle=True):
    counts = np.array(counts)
    return Epoch(np.cumsum(counts) - counts, counts, 7, number, shuffle, lambda _, ids: (ids * 37 % 11).astype(float))


def batches(division, rank, after=0):
    """What a DataLoader would give, taking its workers in turn."""
    arrangement, lanes = division.arrangement, []
    for worker in range(arrangement.workers):
        windows = division.lane(rank, worker).windows(int(division.delivered(after)[rank, worker]))
        ids = [sample for window in windows for sample in window.tolist()]
        lanes.append([ids[first : first + arrangement.batch] for first in range(0, len(ids), arrangement.batch)])
    found = [lanes[step % arrangement.workers].pop(0) for step in range(after, division.steps(rank))]
    assert not any(lanes)
    return found


def everything(division, steps=None):
    ranks = range(division.arrangement.world)
    if steps is None:
        return [sample for rank in ranks for batch in batches(division, rank) for sample in batch]
    return [sample for rank in ranks for sample in first_steps(division, rank, steps)]


def first_steps(division, rank, steps):
    """Takes the workers in turn too, but works out only the windows that these steps reach."""
    workers, batch = division.arrangement.workers, division.arrangement.batch
    lanes = [chain.from_iterable(division.lane(rank, worker).windows()) for worker in range(workers)]
    return [int(sample) for step in range(steps) for sample in islice(lanes[step % workers], batch)]


def test_the_hash_is_pinned():
    def mix(value):
        value = (value + 0x9E3779B97F4A7C15) % 2**64
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
        return value ^ value >> 31

    assert mix(0) == 0xE220A8397B1DCDAF  # SplitMix64's first output.
    assert order_hash(np.array([5]), Purpose.WINDOW, 7, 3).tolist() == [mix(mix(mix(mix(4) ^ 7) ^ 3) ^ 5)]
    assert permutation(8, Purpose.PACK, 0).tolist() == sorted(range(8), key=lambda n: mix(mix(mix(1)) ^ n))


@given(shard_counts, arrangements(), st.booleans())
def test_an_epoch_keeps_the_promise_of_its_remainder(counts, arrangement, shuffle):
    division, total = divide(epoch_of(counts, shuffle=shuffle), [], arrangement), sum(counts)
    seen = Counter(everything(division))
    assert set(seen) <= set(range(total))
    assert (total - len(seen), seen.total() - len(seen)) == (division.dropped, division.repeated)
    expected = {"drop": (total % arrangement.world, 0), "repeat": (0, -total % arrangement.world), "keep": (0, 0)}
    assert (division.dropped, division.repeated) == expected[arrangement.remainder]
    sizes = [list(map(len, batches(division, rank))) for rank in range(arrangement.world)]
    assert all(set(own[:-1]) <= {arrangement.batch} for own in sizes)
    assert arrangement.remainder == "keep" or all(own == sizes[0] for own in sizes)


@given(shard_counts, arrangements(whole_shards=st.just(True)))
def test_whole_shards_are_never_shared(counts, arrangement):
    assume(len(counts) >= arrangement.world)
    division, shard_of = divide(epoch_of(counts), [], arrangement), np.repeat(np.arange(len(counts)), counts)
    owned = [set(shard_of[sum(batches(division, rank), [])]) for rank in range(arrangement.world)]
    assert sum(map(len, owned)) == len(set().union(*owned))
    assert arrangement.remainder == "keep" or len(set(division.counts)) == 1
    assert arrangement.remainder == "drop" or set(everything(division)) == set(range(sum(counts)))


def test_whole_shards_are_balanced_where_a_greedy_choice_is_not():
    counts = np.array([3, 3, 2, 2, 2])
    assert np.bincount(share_out(counts, 2), counts).tolist() == [6, 6]


@settings(max_examples=40)
@given(shard_counts, arrangements())
def test_a_resume_at_any_step_goes_on_identically(counts, arrangement):
    division = divide(epoch_of(counts), [], arrangement)
    whole = batches(division, 0)
    for step in range(len(whole)):
        assert batches(division, 0, step) == whole[step:]


@settings(max_examples=200)
@given(
    shard_counts,
    st.sampled_from(["drop", "keep", "repeat"]).flatmap(
        lambda remainder: st.lists(
            st.tuples(arrangements(st.just(remainder), st.booleans()), st.integers(0, 9)), min_size=2, max_size=4
        )
    ),
)
def test_under_other_layouts_each_remaining_sample_comes_once(counts, changes):
    assume(len(counts) >= changes[0][0].world)
    epoch, earlier, seen = epoch_of(counts), [], []
    for arrangement, steps in changes[:-1]:
        seen += everything(divide(epoch, earlier, arrangement), steps)
        earlier.append(Leg(arrangement, steps))
    last = changes[-1][0]
    seen += everything(divide(epoch, earlier, last))
    assert last.remainder == "repeat" or len(seen) == len(set(seen))
    assert sum(counts) - len(set(seen)) < (last.world if last.remainder == "drop" else 1)


def test_other_samples_are_dropped_each_epoch():
    arrangement = Arrangement(4, 1, 1, 8)
    dropped = [frozenset(range(103)) - set(everything(divide(epoch_of([103], n), [], arrangement))) for n in range(5)]
    assert len(set(dropped)) == 5


def test_a_resume_after_64_changes_looks_at_the_shards_once_for_a_window(monkeypatch):
    looks, ids = [], ShardLine.ids
    monkeypatch.setattr(ShardLine, "ids", lambda line, positions: looks.append(1) or ids(line, positions))
    earlier = [Leg(Arrangement((16, 14)[change % 2], 4, 8, 9), 5) for change in range(64)]
    window = next(divide(epoch_of([5000] * 10), earlier, Arrangement(12, 1, 1, 500)).lane(3, 0).windows())
    assert len(set(window.tolist())) == len(window) > 0
    assert len(looks) == 1
