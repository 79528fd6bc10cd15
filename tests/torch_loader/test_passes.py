"""What a user may do in the middle of a pass, or between two."""

import copy
import multiprocessing
import os
import pickle
import sys
import traceback
from functools import partial
from itertools import islice

import pytest
from torch.utils.data import DataLoader

from aiinfra_data import CorruptDataError, DatasetError, ShardReader, UsageError, stage
from aiinfra_data.torch import ShardLoader
from tests.support import flip, labels, numbered_dataset, run

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
WORKERS = {
    "none": {"num_workers": 0},
    "persistent": {"num_workers": 2},
    "new": {"num_workers": 2, "persistent_workers": False},
}
each_kind_of_workers = pytest.mark.parametrize("options", WORKERS.values(), ids=WORKERS)


@pytest.fixture(autouse=True)
def data(in_empty_folder):
    numbered_dataset(60)


def loader_of(transform=None, collate_fn=labels, **options):
    return ShardLoader(ShardReader("data", window="32KB", transform=transform), 4, collate_fn=collate_fn, **options)


def process_and_labels(samples):
    return os.getpid(), labels(samples)


def label_one(sample):
    return {"label": 1}


def steps_of(loader):
    return sum(layout["steps"] for layout in loader.state_dict()["layouts"])


def failing_at(label, kind, sample):
    if sample["label"] == label:
        raise kind("a broken picture")
    return sample


def collate_failing_at(label, kind, samples):
    return labels([failing_at(label, kind, sample) for sample in samples])


def outcomes(iterator, errors):
    """Returns all that the iterator gives, with None for each error."""
    found = []
    while True:
        try:
            found.append(next(iterator))
        except StopIteration:
            return found
        except errors:
            found.append(None)


@each_kind_of_workers
def test_a_peek_leaves_the_pass_its_state_its_stats_and_its_workers(options):
    loader = loader_of(collate_fn=process_and_labels, **options)
    found = []
    for step, batch in enumerate(loader, 1):
        found.append(batch)
        if step in (1, 5):
            assert next(iter(loader))[1] == found[0][1]
            assert (steps_of(loader), loader.stats.samples) == (step, 4 * step)
    assert [batch for _, batch in found] == list(loader_of(**options))
    assert loader.epoch == 1
    if options == WORKERS["persistent"]:
        assert {process for process, _ in loader} == {process for process, _ in found}


def test_a_peek_that_is_never_let_go_of_does_not_spoil_later_passes():
    loader = loader_of(num_workers=0)
    peek = iter(loader)
    next(peek)
    list(islice(loader, 6))
    assert steps_of(loader) == 6
    list(loader)
    assert (loader.state_dict()["epoch"], steps_of(loader)) == (1, 0)


def resumed_at(step):
    first, loader = loader_of(num_workers=0), loader_of(num_workers=0)
    list(islice(first, step))
    loader.load_state_dict(first.state_dict())
    return loader


@pytest.mark.parametrize(
    "look",
    [iter, lambda loader: next(iter(loader)), lambda loader: list(islice(loader.reader, 5))],
    ids=["unused", "batch", "reader"],
)
def test_a_look_after_a_break_leaves_the_state_and_a_real_pass_starts_again(look, caplog):
    loader = loader_of(num_workers=0)
    head = list(islice(loader, 3))
    _kept = look(loader)
    assert steps_of(loader) == 3
    assert list(islice(loader, 2)) == head[:2]
    assert (steps_of(loader), caplog.messages) == (2, [])


def test_a_look_at_the_reader_is_no_step_of_a_fresh_loader():
    loader = loader_of(num_workers=0)
    next(iter(loader.reader))
    assert steps_of(loader) == 0


def test_a_state_that_could_mean_either_of_two_passes_warns(caplog):
    loader = resumed_at(3)
    training = iter(loader)
    next(training)
    list(islice(loader, 2))
    loader.state_dict()
    assert "a pass at step 2, but an earlier pass stands at step 1" in caplog.text
    caplog.clear()
    next(training)
    assert (steps_of(loader), caplog.messages) == (5, [])


def test_taking_the_last_batch_ends_the_epoch_whoever_takes_it():
    loader = resumed_at(14)
    next(iter(loader))
    assert (loader.epoch, loader.state_dict()["epoch"], len(list(loader))) == (1, 1, 15)


@pytest.mark.parametrize("peeked", [1, 2, 5])
@pytest.mark.parametrize("bare", [True, False])
def test_a_live_loop_keeps_the_state_whatever_is_dropped_inside_it(bare, peeked, caplog):
    subject = ShardReader("data") if bare else loader_of(num_workers=0)
    live = iter(subject)
    list(islice(live, 3))
    list(islice(subject, peeked))
    assert (steps_of(subject), caplog.messages) == (3, [])


@each_kind_of_workers
def test_an_iterator_follows_a_move_before_its_first_step_and_refuses_one_after_it(options):
    first, loader = loader_of(**options), loader_of(**options)
    expected = list(islice(first, 7))
    list(islice(first, 3))
    batches = iter(loader)
    loader.load_state_dict(first.state_dict())
    assert list(islice(batches, 2)) == expected[3:5]
    loader.load_state_dict(loader.state_dict())
    assert (list(islice(batches, 2)), steps_of(loader)) == (expected[5:], 7)
    loader.set_epoch(1)
    with pytest.raises(UsageError, match="moved the position"):
        next(batches)


@pytest.mark.parametrize("bare", [True, False])
def test_the_next_epoch_may_be_set_inside_the_last_step(bare):
    subject = ShardReader("data") if bare else loader_of(num_workers=0)
    for step, _ in enumerate(subject, 1):
        if step == len(subject):
            subject.set_epoch(1)
    assert (step, subject.epoch, steps_of(subject)) == (len(subject), 1, 0)


def test_a_program_exits_quietly_with_open_iterators():
    program = (
        "from aiinfra_data import ShardReader\n"
        "from aiinfra_data.torch import ShardLoader\n"
        "passes = [iter(ShardReader('data')), iter(ShardLoader(ShardReader('data'), 4, num_workers=0))]\n"
        "import os; os.passes = passes\n"  # This module is among the last that Python takes apart.
        "list(map(next, passes))"
    )
    assert run([sys.executable, "-c", program]).stderr == ""


def test_two_loaders_over_one_reader_each_save_their_own_pass():
    reader = ShardReader("data")
    loaders = [ShardLoader(reader, batch, num_workers=0, collate_fn=labels) for batch in (4, 5)]
    passes = list(map(iter, loaders))
    heads = [list(islice(passes[0], 3)), list(islice(passes[1], 7))]
    for loader, head, rest in zip(loaders, heads, passes, strict=True):
        resumed = ShardLoader(ShardReader("data"), loader.batch_size, num_workers=0, collate_fn=labels)
        resumed.load_state_dict(loader.state_dict())
        tail = list(resumed)
        assert list(rest) == tail
        assert sorted(sum(head + tail, [])) == list(range(60))
    assert reader.epoch == 1


@each_kind_of_workers
@pytest.mark.parametrize(("kind", "raised"), [(OSError, OSError), (StopIteration, RuntimeError)])
@pytest.mark.parametrize("place", ["transform", "collate_fn"])
def test_a_failed_batch_counts_and_the_pass_goes_on(options, kind, raised, place):
    expected = list(loader_of(**options))
    failing = {"transform": failing_at, "collate_fn": collate_failing_at}[place]
    loader = loader_of(**{place: partial(failing, expected[3][1], kind)}, **options)
    assert outcomes(iter(loader), raised) == [*expected[:3], None, *expected[4:]]
    assert loader.epoch == 1


def test_workers_that_get_pickled_settings_report_errors_and_get_a_new_transform():
    loader = loader_of(partial(failing_at, 7, KeyError), num_workers=1, multiprocessing_context="forkserver")
    with pytest.raises(KeyError, match="While transforming the sample"):
        list(loader)
    loader.reader.transform = None
    assert sorted(sum(loader, [])) == list(range(60))


def test_a_bare_reader_goes_on_after_a_failed_transform():
    expected = labels(ShardReader("data"))
    found = outcomes(iter(ShardReader("data", transform=partial(failing_at, expected[9], OSError))), OSError)
    assert [sample and sample["label"] for sample in found] == [*expected[:9], None, *expected[10:]]


@pytest.mark.parametrize("options", [None, *WORKERS.values()], ids=["bare", *WORKERS])
def test_damage_is_raised_again_until_it_is_mended(options):
    def make():
        return loader_of(**options) if options else ShardReader("data", window="32KB")

    expected, subject, found = list(make()), make(), []
    flip("data/part-00001.tar", 600)
    iterator = iter(subject)
    for _ in range(2):
        with pytest.raises(CorruptDataError, match=r"part-00001\.tar"):
            found.extend(iterator)
        assert steps_of(subject) == len(found)
    flip("data/part-00001.tar", 600)
    assert found + list(iterator) == expected


@each_kind_of_workers
def test_settings_take_effect_with_the_next_pass(options):
    loader = loader_of(**options)
    for workers in (0, 3):
        found = []
        for batch in loader:
            found += batch
            loader.num_workers, loader.prefetch_factor = workers, 3
        assert sorted(found) == list(range(60))
    loader.reader.transform = label_one
    assert list(loader) == [[1] * 4] * 15
    loader.collate_fn = len
    assert list(loader) == [4] * 15


def test_settings_that_cannot_change_are_refused():
    loader = loader_of(num_workers=0)
    for name in ("batch_size", "drop_last", "dataset", "reader"):
        with pytest.raises((ValueError, AttributeError), match=name):
            setattr(loader, name, 1)
    loader.in_order = False
    with pytest.raises(UsageError, match="decides the order"):
        iter(loader)


def test_a_plain_loader_s_persistent_workers_refuse_to_keep_an_old_transform():
    reader = ShardReader("data")
    loader = DataLoader(reader, 4, num_workers=1, persistent_workers=True)
    copy.copy(reader).transform = len
    list(loader)
    reader.transform = len
    with pytest.raises(UsageError, match="still have the old one") as caught:
        list(loader)
    traceback.clear_frames(caught.tb)  # Left to the garbage collector, torch takes seconds to end a worker.
    del caught  # Its traceback holds this frame, and so the loader.


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda reader: pickle.loads(pickle.dumps(reader))])
def test_a_copy_of_a_reader_has_its_own_state(duplicate):
    reader = ShardReader("data")
    samples = iter(reader)
    list(islice(samples, 5))
    other = duplicate(reader)
    next(samples)
    assert steps_of(other) == 5
    other.set_epoch(3)
    assert (reader.epoch, steps_of(reader)) == (0, 6)


def test_workers_end_with_their_loader():
    before = set(multiprocessing.active_children())
    loader = loader_of(num_workers=2)
    for _ in loader:
        next(iter(loader))
        break
    assert len(set(multiprocessing.active_children()) - before) == 2
    del loader
    assert set(multiprocessing.active_children()) <= before


def test_accelerate_still_honours_the_private_mark():
    from accelerate import Accelerator  # At the top, each spawned worker would import it too.

    accelerator, loader = Accelerator(cpu=True), loader_of(num_workers=0)
    assert accelerator.prepare(loader) is loader
    plain = DataLoader(range(4))
    assert accelerator.prepare(plain) is not plain


@pytest.mark.parametrize("end", ["finished", "dropped"])
@pytest.mark.parametrize("kind", ["ShardLoader", "plain"])
def test_a_pass_keeps_stage_from_replacing_the_dataset(kind, end):
    stage("data", "staged")
    numbered_dataset(9, "other")
    reader = ShardReader("staged")
    if kind == "plain":
        loader = DataLoader(reader, 4, num_workers=1, persistent_workers=end == "finished")
    else:
        loader = ShardLoader(reader, 4, num_workers=1)
    batches = iter(loader)
    next(batches)
    with pytest.raises(DatasetError, match="is reading the dataset"):
        stage("other", "staged", overwrite=True)
    if end == "finished":
        list(batches)
    else:
        del batches
    stage("other", "staged", overwrite=True)
    with pytest.raises(DatasetError, match="was replaced or removed") as caught:
        list(loader)
    traceback.clear_frames(caught.tb)
    del caught
