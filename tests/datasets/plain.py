"""Miniatures of layouts that need no description, or only flags."""

import json

import numpy as np

from tests.datasets.contents import archive, each, hdf5, json_lines, lines, named, others, pictures
from tests.datasets.miniature import Array, Right, miniature
from tests.datasets.reported_scenes import coco_files


@miniature(Right({"train": 2, "val": 1}, {"cat": 2, "dog": 1}, label_of={"val/cat/2.jpg": "cat"}))
def image_folder():
    return pictures(["train/cat/1.jpg", "train/dog/1.jpg", "val/cat/2.jpg"])


@miniature(Right({"train": 2, "val": 1}, {"n01": 1, "n02": 2}, label_of={"val/c.JPEG": "n02"}))
def tars_of_classes():
    classes = archive("n01.tar", pictures(["a.JPEG"])) | archive("n02.tar", pictures(["b.JPEG"]))
    return archive("train.tar", classes) | archive("val.tar", pictures(["c.JPEG"])) | {"val.txt": "c.JPEG n02\n"}


@miniature(Right({"train": 2}, each("pug collie", 1), label_of={"0a1.jpg": "pug"}))
def kaggle_csv():
    return pictures(["train/0a1.jpg", "train/0b2.jpg"]) | {"labels.csv": lines("id,breed", "0a1,pug", "0b2,collie")}


@miniature(Right({"train": 2, "val": 1}, holds={"val/3.jpg": [named("labels/val/3.txt")]}))
def yolo():
    stems = ["train/1", "train/2", "val/3"]
    files = pictures(f"images/{stem}.jpg" for stem in stems) | others(f"labels/{stem}.txt" for stem in stems)
    return files | {"data.yaml": "names: [cat]\n"}


@miniature(Right({"train2017": 2}, holds={"000000000002.jpg": [102, "person"]}))
def coco_instances():
    files, kinds = coco_files("train2017", [1, 2])
    return files | {"annotations/instances_train2017.json": json.dumps(kinds["instances"])}


@miniature(Right({"": 2}, holds={"1.jpg": [named("1.txt")]}))
def captions():
    return pictures(["1.jpg", "2.jpg"]) | others(["1.txt", "2.txt"])


@miniature(Right({"": 2}, {7: 1, 8: 1}, label_of={"8_anna_1.wav": 8}, holds={"8_anna_1.wav": ["anna", 1]}))
def spoken_digits():
    return others(["7_anna_0.wav", "8_anna_1.wav"])


@miniature(Right({"": 3}, each(range(3), 1), label_of={"digits.h5/2": 2}, holds={"*": [Array("float64", (4, 4))]}))
def hdf5_arrays():
    return {"digits.h5": hdf5(x=np.zeros((3, 4, 4)), y=np.arange(3))}


@miniature(Right({"": 2}, holds={"b.jsonl/0": ["two"]}))
def jsonl_corpus():
    return {"a.jsonl": json_lines([{"text": "one"}]), "b.jsonl": json_lines([{"text": "two"}])}


@miniature(Right({"": 4}, each("accordion airplanes", 2)))
def caltech101():
    folders = ["BACKGROUND_Google", "accordion", "airplanes"]
    return pictures(f"101_ObjectCategories/{folder}/image_000{n}.jpg" for folder in folders for n in (1, 2))
