"""Miniatures whose samples are pictures with masks, boxes or captions."""

import gzip
import json

from tests.datasets.contents import json_lines, lines, mask, masks, named, others, picture, pictures
from tests.datasets.miniature import ListOf, Right, miniature


@miniature(Right({"": 10}, holds={"000010003.jpg": [b"photo 3", b'{"caption": "photo 3"}']}), "img2dataset")
def img2dataset_files():
    files = {}
    for shard in ("00000", "00001"):
        files |= {f"{shard}.parquet": "PAR1", f"{shard}_stats.json": json.dumps({"count": 6, "successes": 5})}
        for n in range(1, 6):
            stem = f"{shard}/{shard}{n:04}"
            files |= pictures([f"{stem}.jpg"])
            files |= {f"{stem}.txt": f"photo {n}", f"{stem}.json": json.dumps({"caption": f"photo {n}"})}
    return files


@miniature(
    Right({"train": 6, "valid": 2, "test": 2}, holds={"IMG_1_jpg.rf.5a1": [mask("valid/IMG_1_jpg.rf.5a1_mask.png")]}),
    "roboflow-masks",
)
def roboflow_masks():
    files = {"README.roboflow.txt": "Exported"}
    for split, code, count in [("train", "7c", 6), ("valid", "5a", 2), ("test", "e3", 2)]:
        stems = [f"{split}/IMG_{n}_jpg.rf.{code}{n}" for n in range(count)]
        files |= pictures(f"{stem}.jpg" for stem in stems) | masks(f"{stem}_mask.png" for stem in stems)
        files[f"{split}/_classes.csv"] = lines("Pixel Value, Class", "0, background", "1, road")
    return files


@miniature(Right({"": 4}, holds={"2.png": [picture("photos/2.png"), mask("edges/2.png"), "scene 2"]}))
def second_picture_in_metadata():
    rows = [
        {"file_name": f"photos/{n}.png", "edge_file_name": f"edges/{n}.png", "text": f"scene {n}"} for n in range(4)
    ]
    files = pictures(row["file_name"] for row in rows) | masks(row["edge_file_name"] for row in rows)
    return files | {"metadata.jsonl": json_lines(rows)}


_CITIES = ["train/aachen", "train/bochum", "train/bremen", "val/frankfurt", "val/lindau", "test/berlin"]
_FINE = ("color", "instanceIds", "labelIds")


@miniature(
    Right(
        {"train": 9, "val": 6, "test": 3},
        holds={
            "lindau_000001_000019_leftImg8bit.png": [
                mask(f"gtFine/val/lindau/lindau_000001_000019_gtFine_{kind}.png") for kind in _FINE
            ]
        },
    ),
    "cityscapes",
)
def cityscapes():
    stems = [f"{city}/{city.split('/')[1]}_{n:06}_000019" for city in _CITIES for n in range(3)]
    polygons = json.dumps({"imgHeight": 8, "imgWidth": 8, "objects": []})
    return {
        **pictures(f"leftImg8bit/{stem}_leftImg8bit.png" for stem in stems),
        **masks(f"gtFine/{stem}_gtFine_{kind}.png" for stem in stems for kind in _FINE),
        **{f"gtFine/{stem}_gtFine_polygons.json": polygons for stem in stems},
        **others(["README", "license.txt"]),
    }


@miniature(
    Right(
        {"train": 6, "test": 18},
        any_labels=True,
        holds={"cable/test/bent_wire/001.png": [mask("cable/ground_truth/bent_wire/001_mask.png")]},
    ),
    "mvtec-ad",
)
def mvtec():
    files = {}
    for thing, defects in {"bottle": ["broken_large", "contamination"], "cable": ["bent_wire", "cable_swap"]}.items():
        folders = ["train/good", "test/good", *(f"test/{defect}" for defect in defects)]
        files |= pictures(f"{thing}/{folder}/00{n}.png" for folder in folders for n in range(3))
        files |= masks(f"{thing}/ground_truth/{defect}/00{n}_mask.png" for defect in defects for n in range(3))
        files |= others([f"{thing}/readme.txt", f"{thing}/license.txt"])
    return files


def _volume(name):
    return gzip.compress(named(name), mtime=0)


@miniature(
    Right({"train": 6, "test": 3}, any_split_names=True, holds={"liver_4.nii": [_volume("labelsTr/liver_4.nii.gz")]}),
    "decathlon",
)
def decathlon():
    folders = {"imagesTr": range(6), "labelsTr": range(6), "imagesTs": range(6, 9)}
    names = [f"{folder}/liver_{n}.nii.gz" for folder, numbers in folders.items() for n in numbers]
    pairs = [{"image": f"./imagesTr/liver_{n}.nii.gz", "label": f"./labelsTr/liver_{n}.nii.gz"} for n in range(6)]
    return {name: _volume(name) for name in names} | {"dataset.json": json.dumps({"training": pairs})}


@miniature(Right({"": 6}, holds={"a1.jpg": [b"1 0.5 0.5 0.1 0.1\n"], "b2.jpg": [b"2 0.5 0.5 0.1 0.1\n"]}))
def suggested_pattern_drops_half():
    stems = [f"{start}{n}" for start in ("site_a/a", "site_b/images/b") for n in range(3)]
    return pictures(f"{stem}.jpg" for stem in stems) | {
        f"{stem}.txt": f"{stem[-1]} 0.5 0.5 0.1 0.1\n" for stem in stems
    }


def coco_files(split, ids):
    """Returns the pictures of one split, and its annotations by their kind."""
    images = [{"id": n, "file_name": f"{n:012}.jpg", "width": 8, "height": 8} for n in ids]
    start = {"info": {}, "licenses": [], "images": images}
    people = start | {"categories": [{"id": 1, "name": "person"}]}
    boxes = [{"id": 100 + n, "image_id": n, "category_id": 1, "bbox": [1, 1, 4, 4], "iscrowd": 0} for n in ids]
    captions = [{"id": 10 * n + k, "image_id": n, "caption": f"view {k} of {n}"} for n in ids for k in range(5)]
    return pictures(f"{split}/{image['file_name']}" for image in images), {
        "instances": people | {"annotations": boxes},
        "person_keypoints": people | {"annotations": [box | {"keypoints": [0] * 51} for box in boxes]},
        "captions": start | {"annotations": captions},
        "image_info": people,
    }


@miniature(
    Right(
        {"train2017": 6, "val2017": 3, "test2017": 3},
        holds={"000000000008.jpg": [ListOf(1), ListOf(5), ListOf(51), "view 3 of 8", "person"]},
    )
)
def coco2017():
    files = {}
    for split, ids in {"train2017": range(1, 7), "val2017": range(7, 10), "test2017": range(10, 13)}.items():
        images, kinds = coco_files(split, ids)
        wanted = ["image_info"] if split == "test2017" else ["instances", "person_keypoints", "captions"]
        files |= images | {f"annotations/{kind}_{split}.json": json.dumps(kinds[kind]) for kind in wanted}
    return files | {"annotations/image_info_test-dev2017.json": json.dumps(coco_files("", [10])[1]["image_info"])}


@miniature(
    Right({"train": 6, "dev": 3, "test": 3}, holds={"1000268207_693b08cb0e": [ListOf(5), "Dog 7 jumps , take 4 ."]}),
    "flickr8k",
)
def flickr8k():
    names = [f"10002682{n:02}_693b08cb0e.jpg" for n in range(12)]
    captions = (f"{name}#{k}\tDog {n} jumps , take {k} ." for n, name in enumerate(names) for k in range(5))
    parts = {"train": names[:6], "dev": names[6:9], "test": names[9:]}
    return {
        **pictures(f"Flicker8k_Dataset/{name}" for name in names),
        **{f"Flickr8k_text/Flickr_8k.{split}Images.txt": lines(part) for split, part in parts.items()},
        "Flickr8k_text/Flickr8k.token.txt": lines(captions),
    }
