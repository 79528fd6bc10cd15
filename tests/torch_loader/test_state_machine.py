"""Random use of a loader and of a bare reader, against a model that counts steps."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from aiinfra_data import ShardReader, UsageError
from aiinfra_data.torch import ShardLoader
from tests.support import labels, numbered_dataset

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@dataclass(eq=False)
class Pass:
    iterator: Any
    epoch: int
    step: int
    taken: int = 0
    counts: bool = True
    is_open: bool = True


def place_of(state):
    return state["epoch"], sum(layout["steps"] for layout in state["layouts"])


def machine_for(make, moves_on):
    @cache
    def unbroken(epoch):
        fresh = make()
        fresh.set_epoch(epoch)
        return list(fresh)

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.subject, self.passes, self.saved = make(), [], []
            self.start = (0, 0)
            self.moved = []  # The state is that of the last of these passes.
            self.ended = None  # This is the state after a finished pass, until another one begins or moves.

        def teardown(self):
            # If the garbage collector drops a DataLoader, torch waits five seconds for each of its workers.
            vars(self).clear()

        @property
        def place(self):
            return self.ended or ((self.moved[-1].epoch, self.moved[-1].step) if self.moved else self.start)

        def keep(self, stays):
            for each in self.passes:
                each.counts = each.counts and stays(each)
            self.moved = [each for each in self.moved if stays(each)]

        def take(self, current):
            if not current.counts and not current.taken:
                (current.epoch, current.step), current.counts = self.start, True
                self.ended = None
            expected = unbroken(current.epoch)
            if current.step < len(expected):
                if not current.counts:
                    with pytest.raises(UsageError, match="moved the position"):
                        next(current.iterator)
                    return
                assert next(current.iterator) == expected[current.step]
                current.step, current.taken, self.ended = current.step + 1, current.taken + 1, None
                others = [each for each in self.moved if each is not current and (each.is_open or current.taken == 1)]
                self.moved = [*others, current]
                if not (moves_on and current.step == len(expected)):
                    return
            assert next(current.iterator, None) is None
            self.passes.remove(current)
            current.iterator, current.is_open = None, False
            if current.counts:
                self.moved = [each for each in self.moved if each.is_open]
                self.ended = (current.epoch + 1, 0) if moves_on else (current.epoch, current.step)
                self.ended_epoch = current.epoch
                if current.epoch == self.start[0]:
                    self.start = (current.epoch + moves_on, 0)

        def let_go(self, current):
            current.iterator, current.is_open = None, False
            self.passes.remove(current)
            if current not in self.moved:
                return
            rivals = [each for each in self.moved if each is not current and each.epoch == current.epoch]
            is_inside_live_pass = any(each.is_open and each.taken > 1 for each in rivals)
            is_overtaken = self.ended or (self.moved[-1] is not current and self.moved[-1].taken > 1)
            if is_overtaken or is_inside_live_pass or (current.taken == 1 and rivals):
                self.moved.remove(current)

        @precondition(lambda self: len(self.passes) < 3)
        @rule()
        def begin(self):
            self.passes.append(Pass(iter(self.subject), *self.start))
            self.ended = None

        @precondition(lambda self: self.passes)
        @rule(which=st.integers(0, 2), steps=st.integers(1, 8))
        def iterate(self, which, steps):
            current = self.passes[which % len(self.passes)]
            for _ in range(steps):
                if current in self.passes:
                    self.take(current)

        @rule()
        def peek(self):
            self.begin()
            current = self.passes[-1]
            self.take(current)
            if current in self.passes:
                self.let_go(current)

        @precondition(lambda self: self.passes)
        @rule(which=st.integers(0, 2))
        def break_off(self, which):
            self.let_go(self.passes[which % len(self.passes)])

        @rule(epoch=st.integers(0, 2))
        def set_epoch(self, epoch):
            self.subject.set_epoch(epoch)
            stays = epoch == self.start[0]
            self.keep(lambda each: stays and each.epoch == epoch)
            if not stays:
                self.start = (epoch, 0)
            if self.ended and not (stays and self.ended_epoch == epoch):
                self.ended = None

        @rule()
        def save(self):
            self.saved.append((json.dumps(self.subject.state_dict()), self.place))

        @precondition(lambda self: self.saved)
        @rule(which=st.integers(0, 9), fresh=st.booleans())
        def load(self, which, fresh):
            state, place = self.saved[which % len(self.saved)]
            if fresh:
                self.subject, self.passes = make(), []
            self.subject.load_state_dict(json.loads(state))
            self.keep(lambda each: each in self.passes and each.taken > 0 and (each.epoch, each.step) == place)
            self.start, self.ended = place, None

        @invariant()
        def the_state_is_the_model_s(self):
            assert place_of(self.subject.state_dict()) == self.place
            assert self.subject.epoch == self.start[0]

    return Machine


@pytest.mark.parametrize(
    ("options", "examples"),
    [({"num_workers": 0}, 60), ({"num_workers": 2}, 3), ({"num_workers": 2, "persistent_workers": False}, 2)],
    ids=["no workers", "persistent workers", "new workers"],
)
def test_a_loader_follows_the_model(options, examples):
    def make():
        return ShardLoader(ShardReader("data", window="16KB", fields=["label"]), 4, collate_fn=labels, **options)

    numbered_dataset(26)
    run_state_machine_as_test(
        machine_for(make, moves_on=True), settings=settings(max_examples=examples, stateful_step_count=25)
    )


def test_a_bare_reader_follows_the_model():
    def make():
        return ShardReader("data", window="8KB", fields=["label"])

    numbered_dataset(9)
    run_state_machine_as_test(
        machine_for(make, moves_on=False), settings=settings(max_examples=60, stateful_step_count=25)
    )
