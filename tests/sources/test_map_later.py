"""What comes after a pack with a function: appends, copies and holdouts."""

import sys

import pytest

from aiinfra_data import Layout, PackedDataset, pack, verify
from tests.sources.test_map import alone
from tests.support import run, samples_of, write_tree

IDS = {"cat": 0, "dog": 1, "eel": 2, "ant": 3, "bee": 4}


def animals(folder, *classes):
    return write_tree(folder, {f"{name}/{folder}.jpg": (name + folder).encode() for name in classes})


def keeps(sample):
    return sample | {"seen": sample["label"]}


def drops(sample):
    return {"seen": sample["label"]}


def numbers(sample):
    return {"seen": sample["label"], "label": min(sample["label"], 1)}


def names(sample):
    return {"seen": sample["label"], "label": "fish" if sample["label"] == 2 else "pet"}


def assert_ids_were_seen(count):
    seen = {key: sample["seen"] for key, sample in samples_of("out").items()}
    assert len(seen) == count
    assert seen == {key: IDS[key.partition("/")[0]] for key in seen}


@pytest.mark.parametrize("is_copied", [False, True])
@pytest.mark.parametrize("function", [keeps, drops, numbers, names])
def test_an_append_gives_the_function_the_ids_of_the_first_pack(function, is_copied):
    alone(animals("first", "cat", "dog", "eel"), function, "mapped" if is_copied else "out")
    if is_copied:
        pack("mapped", "out", format="parquet")
    alone(animals("second", "dog", "eel"), function, append=True)
    alone(animals("third", "cat", "dog"), function, append=True)
    assert_ids_were_seen(7)


def renames_later(sample):
    return {"seen": sample["label"], "label": ["cat", "dog", "eel", "bug", "bug"][sample["label"]]}


def clamps_later(sample):
    return {"seen": sample["label"], "label": min(sample["label"], 2)}


@pytest.mark.parametrize("function", [keeps, drops, numbers, names, renames_later, clamps_later])
def test_new_classes_keep_their_ids_over_several_appends(function):
    alone(animals("first", "cat", "dog", "eel"), function)
    alone(animals("second", "ant", "dog"), function, append=True)
    alone(animals("third", "bee", "eel"), function, append=True)
    alone(animals("fourth", "ant", "bee"), function, append=True)
    assert_ids_were_seen(9)


def test_an_append_with_another_function_says_so():
    alone(animals("first", "cat", "dog"), keeps)
    assert not any("function" in note for note in alone(animals("second", "cat", "dog"), keeps, append=True).notes)
    notes = alone(animals("third", "cat", "dog"), lambda sample: keeps(sample), append=True).notes
    assert "The function <lambda> makes the new samples. The first were made by keeps." in notes


@pytest.mark.parametrize("way", ["itself", "copy", "view", "joined"])
def test_a_later_holdout_keeps_the_pieces_of_a_sample_on_one_side(way):
    alone([{"n": n} for n in range(20)], lambda sample: [{"n": 4 * sample["n"] + k} for k in range(4)], "pieces")
    pack("pieces", "copy")
    pack([{"n": -1}], "other")
    sources = {"itself": "pieces", "copy": "copy", "view": PackedDataset("pieces").subset(0.9)}
    pack(sources.get(way, ["pieces", "other"]), "out", layout=Layout(holdout={"val": 0.3}))
    train, val = ({sample["n"] // 4 for sample in PackedDataset("out", split=name)} for name in ("train", "val"))
    assert val
    assert not train & val


def halves(sample):
    return [{"n": sample["n"], "half": half, "__split__": "train"} for half in (0, 1)]


@pytest.mark.parametrize("way", ["split", "view of a split", "cut again", "iterable"])
def test_a_holdout_of_a_split_keeps_pieces_together_or_says_so(way):
    alone([{"n": n} for n in range(20)], halves, "pieces")
    train = PackedDataset("pieces", split="train")
    sources = {"split": "pieces/train", "view of a split": train.subset(0.9), "cut again": "pieces"}
    function = halves if way == "cut again" else None
    report = alone(sources.get(way, list(train)), function, layout=Layout(holdout={"val": 0.3}))
    train, val = ({sample["n"] for sample in PackedDataset("out", split=name)} for name in ("train", "val"))
    assert bool(train & val) == (way == "iterable")
    assert (f"{len(train & val)} such groups are on both sides" in " ".join(report.notes)) == (way == "iterable")


def test_a_copy_of_a_mapped_dataset_is_compared_with_that_dataset():
    def shouts(sample):
        return sample | {"image": sample["image"].upper()}

    alone(animals("first", "cat", "dog"), shouts)
    alone(animals("second", "cat", "dog"), shouts, append=True)
    pack("out", "copy", format="parquet")
    assert not verify("copy", source="out").problems
    assert not verify("copy", source="first").can_delete_source


RANDOM_MODEL = """
import sys
import numpy as np
from aiinfra_data import PackedDataset, pack

class Model:
    def __init__(self):
        self.weight = np.random.rand()
        if sys.argv[1] == "__init__":
            import torch
            self.weight += torch.rand(1).item()

    def __call__(self, sample):
        import torch
        return {"weight": self.weight, "noise": torch.rand(1).item()}

for workers in (2, 1):
    pack([{"n": n} for n in range(40)], f"out{workers}", map=Model, workers=workers)
one, two = (list(PackedDataset(f"out{workers}")) for workers in (1, 2))
print(one == two, *(len({sample[name] for sample in two}) for name in ("weight", "noise")))
"""


@pytest.mark.cluster
@pytest.mark.parametrize("first_import", ["__init__", "__call__"])
def test_random_weights_are_alike_in_all_workers_wherever_torch_is_imported(first_import):
    write_tree(".", {"script.py": RANDOM_MODEL})
    assert run([sys.executable, "script.py", first_import]).stdout == "True 1 40\n"
