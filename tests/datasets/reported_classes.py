"""Miniatures whose samples are pictures with a label or a row of a table."""

import json

from tests.datasets.contents import archive, each, lines, mask, masks, others, pictures
from tests.datasets.miniature import Right, miniature

WORDNET_IDS = ["n01440764", "n01443537", "n01484850"]


@miniature(Right({"": 12}, each("bkl mel nv", 4), label_of={"ISIC_0024313.jpg": "mel"}), "ham10000")
def ham10000():
    ids = [f"ISIC_{24306 + n:07}" for n in range(12)]
    diagnoses, ages = ["bkl", "mel", "nv"] * 4, ["", *["80.0"] * 11]
    rows = (f"HAM_{n // 2:07},{ids[n]},{diagnoses[n]},histo,{ages[n]},male,scalp" for n in range(12))
    files = pictures(f"HAM10000_images_part_{n // 6 + 1}/{name}.jpg" for n, name in enumerate(ids))
    return files | {"HAM10000_metadata.csv": lines("lesion_id,image_id,dx,dx_type,age,sex,localization", rows)}


@miniature(
    Right({"train": 12, "valid": 6}, holds={"patient00005/study1/view3_lateral.jpg": ["Lateral", "Female", 45, -1.0]}),
    "chexpert",
)
def chexpert():
    files = {}
    for split, patients in {"train": range(1, 7), "valid": range(64541, 64544)}.items():
        rows = ["Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Cardiomegaly,Edema"]
        for patient in patients:
            for n, view in enumerate(["Frontal", "Frontal", "Lateral"][: patient % 3 + 1], 1):
                name = f"{split}/patient{patient:05}/study1/view{n}_{view.lower()}.jpg"
                healthy = "1.0" if patient % 2 else ""
                rows.append(f"CheXpert-v1.0-small/{name},Female,{40 + patient % 50},{view},AP,{healthy},-1.0,0.0")
                files |= pictures([name])
        files[f"{split}.csv"] = lines(rows)
    return files


@miniature(Right(each("train test", 6), each("A B", 6), label_of={"testB/B_test1.jpg": "B"}), "cyclegan")
def cyclegan():
    return pictures(
        f"{split}{side}/{side}_{split}{n}.jpg" for split in ("train", "test") for side in "AB" for n in range(3)
    )


_DISHES = ["apple_pie", "baby_back_ribs", "baklava"]


@miniature(Right({"train": 9, "test": 3}, each(_DISHES, 4), label_of={"100123.jpg": "baklava"}), "food101")
def food101():
    files = {"meta/classes.txt": lines(_DISHES), "meta/labels.txt": lines("Apple pie", "Baby back ribs", "Baklava")}
    for split, numbers in {"train": (0, 1, 2), "test": (3,)}.items():
        by_dish = {dish: [f"{dish}/1001{k}{n}" for n in numbers] for k, dish in enumerate(_DISHES)}
        ids = sum(by_dish.values(), [])
        files |= {f"meta/{split}.txt": lines(ids), f"meta/{split}.json": json.dumps(by_dish)}
        files |= pictures(f"images/{name}.jpg" for name in ids)
    return files | {"README.txt": "Dishes"}


@miniature(Right({"train": 6, "test": 2}, each("cat dog", 4), label_of={"img7.jpg": "dog"}))
def split_column():
    rows = (f"img{n}.jpg,{pet},{'test' if n > 5 else 'train'}" for n, pet in enumerate(["cat", "dog"] * 4))
    return pictures(f"img{n}.jpg" for n in range(8)) | {"metadata.csv": lines("file_name,label,split", rows)}


@miniature(Right({"train": 8, "valid": 2, "test": 2}, any_labels=True, holds={"000004.jpg": [2883, 93, 63]}), "celeba")
def celeba():
    names = [f"{n:06}.jpg" for n in range(1, 13)]

    def table(cells, *header):
        return lines(header, (f"{name} {cells(n)}" for n, name in enumerate(names)))

    return pictures(f"img_align_celeba/{name}" for name in names) | {
        "list_eval_partition.txt": table(lambda n: "000000001122"[n]),
        "identity_CelebA.txt": table(lambda n: 2880 + n % 5),
        "list_attr_celeba.txt": table(
            lambda n: f"-1  1 {1 if n % 2 else -1:2}", "12", "5_o_Clock_Shadow Arched_Eyebrows Smiling "
        ),
        "list_bbox_celeba.txt": table(lambda n: f"   {90 + n}  71 226 313", "12", "image_id x_1 y_1 width height"),
        "list_landmarks_align_celeba.txt": table(
            lambda n: f"{60 + n}  109  106  113", "12", "lefteye_x lefteye_y righteye_x righteye_y"
        ),
    }


_BIRDS = ["001.Black_footed_Albatross", "002.Laysan_Albatross", "003.Sooty_Albatross"]


@miniature(Right({"train": 9, "test": 3}, each(_BIRDS, 4), any_label_names=True), "cub200")
def cub200():
    names = [f"{bird}/{bird[4:]}_{n:04}_{7000 + n}.jpg" for bird in _BIRDS for n in range(1, 5)]
    tables = {
        "images.txt": names,
        "classes.txt": _BIRDS,
        "image_class_labels.txt": "111122223333",
        "train_test_split.txt": "0111" * 3,
        "bounding_boxes.txt": [f"{n}.0 2.0 5.0 4.0" for n in range(12)],
    }
    files = {name: lines(f"{n} {cell}" for n, cell in enumerate(cells, 1)) for name, cells in tables.items()}
    return files | pictures(f"images/{name}" for name in names) | {"README": "Birds"}


_BREEDS = {"Abyssinian": "1 1 1", "american_bulldog": "2 2 1", "american_pit_bull_terrier": "3 2 2"}


@miniature(
    Right(
        each("trainval test", 9),
        each(_BREEDS, 6),
        any_label_names=True,
        holds={"Abyssinian_104.jpg": [mask("annotations/trimaps/Abyssinian_104.png")]},
    ),
    "oxford-pets",
)
def oxford_pets():
    def rows(numbers):
        return [f"{breed}_{n} {ids}" for breed, ids in _BREEDS.items() for n in numbers]

    everything, trainval = rows(range(100, 106)), rows(range(100, 103))
    comments = ["#Image CLASS-ID SPECIES BREED ID", "#ID: 1:37 Class ids", "#SPECIES: 1:Cat 2:Dog"]
    return {
        **pictures(f"images/{row.split()[0]}.jpg" for row in everything),
        **masks(f"annotations/trimaps/{row.split()[0]}.png" for row in everything),
        **others(f"annotations/xmls/{row.split()[0]}.xml" for row in trainval),
        **others(["images/Abyssinian_100.mat", "annotations/README"]),
        "annotations/list.txt": lines(comments, everything),
        "annotations/trainval.txt": lines(trainval),
        "annotations/test.txt": lines(rows(range(103, 106))),
    }


@miniature(
    Right({"train": 12, "val": 6, "test": 6}, each([*WORDNET_IDS, None], 6), label_of={"val_4.JPEG": WORDNET_IDS[1]}),
    "tiny-imagenet",
)
def tiny_imagenet():
    files = pictures(f"{split}/images/{split}_{n}.JPEG" for split in ("val", "test") for n in range(6))
    for wnid in WORDNET_IDS:
        files |= pictures(f"train/{wnid}/images/{wnid}_{n}.JPEG" for n in range(4))
        files[f"train/{wnid}/{wnid}_boxes.txt"] = lines(f"{wnid}_{n}.JPEG\t0\t1\t6\t7" for n in range(4))
    return files | {
        "val/val_annotations.txt": lines(f"val_{n}.JPEG\t{wnid}\t0\t1\t6\t7" for n, wnid in enumerate(WORDNET_IDS * 2)),
        "wnids.txt": lines(WORDNET_IDS),
        "words.txt": lines(f"{wnid}\tfish {n}" for n, wnid in enumerate(WORDNET_IDS)),
    }


@miniature(
    Right(
        {"train": 36, "val": 6, "test": 4},
        each(WORDNET_IDS, 14) | {None: 4},
        label_of={"ILSVRC2012_val_00000002.JPEG": "n01443537", "n01484850_10.JPEG": "n01484850"},
    ),
    "imagenet-kaggle",
)
def imagenet_kaggle():
    train = [f"{wnid}/{wnid}_{n}" for wnid in WORDNET_IDS for n in range(10, 22)]
    boxed = {name: name[:9] for name in train[1::2]}
    val = {f"ILSVRC2012_val_{n:08}": wnid for n, wnid in enumerate(WORDNET_IDS * 2, 1)}
    test = [f"ILSVRC2012_test_{n:08}" for n in range(1, 5)]
    files = {"LOC_synset_mapping.txt": lines(f"{wnid} fish {n}, a name" for n, wnid in enumerate(WORDNET_IDS))}
    for split, names in {"train": train, "val": val, "test": test}.items():
        files |= pictures(f"ILSVRC/Data/CLS-LOC/{split}/{name}.JPEG" for name in names)
    for table, names in {"train_cls": train, "train_loc": boxed, "val": val, "test": test}.items():
        files[f"ILSVRC/ImageSets/CLS-LOC/{table}.txt"] = lines(f"{name} {n}" for n, name in enumerate(names, 1))
    for split, wnids in {"train": boxed, "val": val}.items():
        rows = ["ImageId,PredictionString"]
        for name, wnid in wnids.items():
            xml = f"<annotation><object><name>{wnid}</name></object></annotation>"
            files[f"ILSVRC/Annotations/CLS-LOC/{split}/{name}.xml"] = xml
            rows.append(f"{name.split('/')[-1]},{wnid} 1 2 {len(rows) + 4} 7 ")
        files[f"LOC_{split}_solution.csv"] = lines(rows)
    guesses = (f"{name},n01440764 1 1 2 2" for name in test)
    return files | {"LOC_sample_submission.csv": lines("ImageId,PredictionString", guesses)}


@miniature(Right(refusal=["metadata.jsonl"]))
def empty_metadata():
    return pictures(f"{n}.jpg" for n in range(6)) | {"metadata.jsonl": ""}


@miniature(Right({"train": 8, "test": 3}, {0: 3, 1: 3, 2: 2, None: 3}, label_of={"100005": 2}, any_split_names=True))
def sample_submission():
    train, test = [f"10000{n}.jpg" for n in range(8)], [f"20000{n}.jpg" for n in range(3)]
    return {
        **pictures(f"train_images/{name}" for name in train),
        **pictures(f"test_images/{name}" for name in test),
        "train.csv": lines("image_id,label", (f"{name},{n % 3}" for n, name in enumerate(train))),
        "sample_submission.csv": lines("image_id,label", (f"{name},4" for name in test)),
    }


@miniature(Right({"train": 12, "test1": 4}, {"cat": 6, "dog": 6, None: 4}, label_of={"dog.2": "dog"}), "dogs-vs-cats")
def dogs_vs_cats():
    return {
        **archive("train.zip", pictures(f"train/{pet}.{n}.jpg" for pet in ("cat", "dog") for n in range(6))),
        **archive("test1.zip", pictures(f"test1/{n}.jpg" for n in range(1, 5))),
        "sampleSubmission.csv": lines("id,label", (f"{n},0" for n in range(1, 5))),
    }
