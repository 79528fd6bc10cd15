"""Random use of a loader and of a bare reader, against a model that counts steps."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from aiinfra_data import ShardReader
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
            self.start = self.place = (0, 0)
            self.followed = None

        def follow(self, current):
            if current.counts:
                self.passes = [each for each in self.passes if each is not current] + [current]
                self.followed, self.place = current, (current.epoch, current.step)

        def jump(self, place):
            self.start, self.place, self.followed = place, place, None
            for each in self.passes:
                each.counts = False

        def take(self, current):
            expected = unbroken(current.epoch)
            if current.step < len(expected):
                assert next(current.iterator) == expected[current.step]
                current.step, current.taken = current.step + 1, current.taken + 1
                self.follow(current)
                if not (moves_on and current.step == len(expected)):
                    return
            assert next(current.iterator, None) is None
            self.follow(current)
            self.passes.remove(current)
            if current.counts and moves_on:
                self.place = (current.epoch + 1, 0)
            if current.counts and current.epoch == self.start[0]:
                self.start = (current.epoch + moves_on, 0)

        def let_go(self, current):
            current.iterator = None
            self.passes.remove(current)
            others = [each for each in self.passes if each.counts]
            if current is self.followed and others and current.taken <= max(1, others[-1].taken):
                self.follow(others[-1])

        @precondition(lambda self: len(self.passes) < 3)
        @rule()
        def begin(self):
            self.follow(Pass(iter(self.subject), *self.start))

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
            if epoch != self.start[0]:
                self.jump((epoch, 0))
                return
            for each in self.passes:
                each.counts = each.counts and each.epoch == epoch
            if self.followed and self.followed.epoch != epoch:
                self.followed, self.place = None, self.start
                for each in list(self.passes):
                    self.follow(each)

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
            self.jump(place)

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
        return ShardLoader(ShardReader("data", window="16KB"), 4, collate_fn=labels, **options)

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
