"""Miniatures of further datasets of pictures, each as it is downloaded."""

from tests.datasets.contents import archive, each, lines, mask, masks, named, others, picture, pictures, under
from tests.datasets.miniature import ListOf, Right, miniature
from tests.datasets.reported_classes import WORDNET_IDS


@miniature(
    Right(
        {"training": 3, "validation": 2, "testing": 1},
        holds={"ADE_val_00000002.jpg": [mask("annotations/validation/ADE_val_00000002.png"), "scene_2"]},
    ),
    "ade20k",
)
def ade20k():
    numbers = {"training/ADE_train": (1, 2, 3), "validation/ADE_val": (1, 2)}
    stems = [f"{start}_{n:08}" for start in numbers for n in numbers[start]]
    files = pictures(f"images/{stem}.jpg" for stem in stems) | masks(f"annotations/{stem}.png" for stem in stems)
    files["sceneCategories.txt"] = lines(f"{stem.split('/')[1]} scene_{stem[-1]}" for stem in stems)
    files["objectInfo150.txt"] = lines("Idx\tRatio\tTrain\tVal\tName", "1\t0.1576\t11664\t1172\twall")
    test = pictures(["release_test/testing/ADE_test_00000001.jpg"]) | {"release_test/list.txt": "ADE_test_00000001.jpg"}
    return archive("ADEChallengeData2016.zip", under("ADEChallengeData2016", files)) | archive("release_test.zip", test)


def _chest_rays(table, line_end):
    names = [f"{patient:08}_00{visit}.png" for patient in (1, 2, 3) for visit in (0, 1)]
    header = "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Gender,View Position,"
    header += "OriginalImage[Width,Height],OriginalImagePixelSpacing[x,y]"
    rows = [f"{name},Edema|Mass,{name[11]},{name[7]},{50 + n},M,PA,2500,2048,0.1,0.1" for n, name in enumerate(names)]
    return {
        **archive("images_001.tar.gz", pictures(f"images/{name}" for name in names[:5])),
        table: lines(line + line_end for line in [header, *rows]),
        "train_val_list.txt": lines(names[:4]),
        "test_list.txt": lines(names[4:]),
    }


_CHEST_RAYS = Right({"train_val": 4, "test": 1}, holds={"00000002_001.png": ["Edema|Mass", 53]})


@miniature(_CHEST_RAYS, "chestx-ray14")
def chest_xray14():
    return _chest_rays("Data_Entry_2017_v2020.csv", "")


@miniature(_CHEST_RAYS, "chestx-ray14")
def chest_xray14_with_an_empty_column():
    return _chest_rays("Data_Entry_2017.csv", ",")


@miniature(
    Right({"train": 2, "valid": 1}, holds={"0002.png": [picture("DIV2K_train_LR_bicubic/X4/0002x4.png")]}), "div2k"
)
def div2k():
    files = {}
    for split, ids in {"train": ("0001", "0002"), "valid": ("0801",)}.items():
        files |= archive(f"DIV2K_{split}_HR.zip", pictures(f"DIV2K_{split}_HR/{name}.png" for name in ids))
        for scale in (2, 4):
            small = pictures(f"DIV2K_{split}_LR_bicubic/X{scale}/{name}x{scale}.png" for name in ids)
            files |= archive(f"DIV2K_{split}_LR_bicubic_X{scale}.zip", small)
    return files


@miniature(Right(each("train val test", 2), each("banded woven", 3), label_of={"woven_0001": "woven"}), "dtd")
def dtd():
    files = others(["imdb/imdb.mat", "labels/labels_joint_anno.txt"])
    for n, split in enumerate(["train", "val", "test"]):
        for partition in (1, 2, 10):
            names = [f"{texture}/{texture}_000{(n + partition) % 3}.jpg" for texture in ("banded", "woven")]
            files |= pictures(f"images/{name}" for name in names) | {f"labels/{split}{partition}.txt": lines(names)}
    return under("dtd", files)


_AIRCRAFT = {
    "variant": ("707-320", "Cessna 172"),
    "family": ("Boeing 707", "Cessna 172"),
    "manufacturer": ("Boeing", "Cessna"),
}


@miniature(
    Right(each("train val test", 2), each(_AIRCRAFT["variant"], 3), holds={"0034320": ["Boeing 707", "Boeing"]}),
    "fgvc-aircraft",
)
def fgvc_aircraft():
    files = pictures(f"images/00343{tens}{n}.jpg" for tens in "012" for n in (0, 1))
    for split, tens in {"train": "0", "val": "1", "trainval": "01", "test": "2"}.items():
        for level, names in _AIRCRAFT.items():
            files[f"images_{level}_{split}.txt"] = lines(f"00343{t}{n} {names[n]}" for t in tens for n in (0, 1))
    return under("fgvc-aircraft-2013b/data", files | {"variants.txt": lines(_AIRCRAFT["variant"])})


@miniature(Right({"": 3}, holds={"1000092.jpg": [ListOf(5), '" Stop " , says sign 2 , take 4']}), "flickr30k")
def flickr30k():
    rows = (f'100009{n}.jpg#{k}\t" Stop " , says sign {n} , take {k}' for n in range(3) for k in range(5))
    photos = pictures(f"100009{n}.jpg" for n in range(3)) | others(["readme.txt"])
    return {
        **archive("flickr30k-images.tar", under("flickr30k-images", photos)),
        **archive("flickr30k.tar.gz", {"results_20130124.token": lines(rows)}),
    }


@miniature(
    Right({"train": 4, "test": 3}, {0: 3, 1: 4}, label_of={"00001/00000_00000.ppm": 1, "Images/00001.ppm": 0}), "gtsrb"
)
def gtsrb():
    header = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2"
    files = pictures(f"GTSRB/Final_Test/Images/0000{n}.ppm" for n in range(3))
    for sign in (0, 1):
        folder, names = f"GTSRB/Training/0000{sign}", ["00000_00000.ppm", "00000_00001.ppm"]
        files |= pictures(f"{folder}/{name}" for name in names)
        files[f"{folder}/GT-0000{sign}.csv"] = lines(f"{header};ClassId", (f"{n};8;8;1;1;7;7;{sign}" for n in names))
    rows = [f"0000{n}.ppm;8;8;1;1;7;7" for n in range(3)]
    return files | {
        "GTSRB/Final_Test/Images/GT-final_test.test.csv": lines(header, rows),
        "GT-final_test.csv": lines(f"{header};ClassId", (f"{row};{1 - n % 2}" for n, row in enumerate(rows))),
    }


@miniature(Right({"train": 6, "val": 3}, each(WORDNET_IDS, 2) | {None: 3}), "imagenet")
def imagenet_tars():
    classes = {}
    for wnid in WORDNET_IDS:
        classes |= archive(f"{wnid}.tar", pictures(f"{wnid}_{n}.JPEG" for n in (18, 36)))
    val = [f"ILSVRC2012_val_{n:08}.JPEG" for n in (1, 2, 3)]
    devkit = {"data/meta.mat": "MATLAB 5.0", "data/ILSVRC2012_validation_ground_truth.txt": lines("312")}
    return {
        **archive("ILSVRC2012_img_train.tar", classes),
        **archive("ILSVRC2012_img_val.tar", pictures(val)),
        **archive("ILSVRC2012_devkit_t12.tar.gz", under("ILSVRC2012_devkit_t12", devkit)),
    }


@miniature(
    Right({"training": 3, "testing": 2}, holds={"training/image_2/000001.png": [named("training/label_2/000001.txt")]}),
    "kitti",
)
def kitti():
    names = [f"{split}/image_2/{n:06}.png" for split, count in [("training", 3), ("testing", 2)] for n in range(count)]
    objects = others(f"training/label_2/{n:06}.txt" for n in range(3))
    return archive("data_object_image_2.zip", pictures(names)) | archive("data_object_label_2.zip", objects)


@miniature(
    Right(
        {"train": 2, "gallery": 3, "query": 1},
        {"0000": 1, "0001": 2, "0002": 2, None: 1},
        label_of={"-1_c3s1_000401_03.jpg": None},
        holds={"0002_c6s2_000301_01.jpg.jpg": [6]},
    ),
    "market1501",
)
def market1501():
    shots = {
        "bounding_box_train": ["0002_c1s1_000451_03", "0002_c6s2_000301_01.jpg"],
        "bounding_box_test": ["-1_c3s1_000401_03", "0000_c1s1_000151_01", "0001_c2s1_001976_01"],
        "query": ["0001_c1s1_001051_00"],
        "gt_bbox": ["0001_c1s1_001051_00"],
    }
    files = pictures(f"{folder}/{shot}.jpg" for folder in shots for shot in shots[folder])
    files |= others(["gt_query/0001_c1s1_001051_00_good.mat", "query/Thumbs.db", "readme.txt"])
    return under("Market-1501-v15.09.15", files)


@miniature(
    Right({"background": 4, "evaluation": 2}, each("0394 0683 1201", 2), holds={"0683_02.png": ["Latin"]}), "omniglot"
)
def omniglot():
    starts = ["background/Greek/character01/0394", "background/Latin/character01/0683"]
    starts.append("evaluation/Tengwar/character01/1201")
    return pictures(f"images_{start}_0{drawer}.png" for start in starts for drawer in (1, 2))


_PLACES = ["/a/airfield", "/a/apartment_building/outdoor", "/b/balcony/interior"]


def _places_without_train():
    lists = {
        "categories_places365.txt": lines(f"{place} {n}" for n, place in enumerate(_PLACES)),
        "places365_train_standard.txt": lines(f"{_PLACES[n // 2]}/{n % 2 + 1:08}.jpg {n // 2}" for n in range(6)),
        "places365_val.txt": lines(f"Places365_val_{n:08}.jpg {3 - n}" for n in (1, 2, 3)),
        "places365_test.txt": lines("Places365_test_00000001.jpg"),
    }
    return lists | pictures(f"val_256/Places365_val_{n:08}.jpg" for n in (1, 2, 3))


@miniature(Right({"train": 6, "val": 3}, each(range(3), 3), label_of={"outdoor/00000002.jpg": 1}), "places365")
def places365():
    return _places_without_train() | pictures(f"data_256_standard{at}/{n:08}.jpg" for at in _PLACES for n in (1, 2))


@miniature(Right({"val": 3}, each(range(3), 1), label_of={"Places365_val_00000001.jpg": 2}), "places365")
def places365_val_only():
    return _places_without_train()


def _boxes(name):
    return f"<annotation><filename>{name}.jpg</filename><object><name>cat</name></object></annotation>".encode()


def _voc():
    ids = [f"2008_00000{n}" for n in range(6)]
    lists = {"Main/train": ids[:3], "Main/val": ids[3:5], "Main/trainval": ids[:5], "Action/train": ids[5:]}
    lists |= {"Segmentation/train": ids[3:4], "Segmentation/val": ids[:2], "Main/cat_train": [f"{ids[0]} -1"]}
    files = {f"ImageSets/{name}.txt": lines(listed) for name, listed in lists.items()}
    files |= pictures(f"JPEGImages/{name}.jpg" for name in ids) | {
        f"Annotations/{name}.xml": _boxes(name) for name in ids
    }
    files |= masks(f"Segmentation{kind}/{ids[n]}.png" for kind in ("Class", "Object") for n in (0, 1, 3))
    return under("VOCdevkit/VOC2012", files)


_VOC_FILES = {"2008_000003.jpg": [_boxes("2008_000003"), mask("SegmentationClass/2008_000003.png")]}


@miniature(Right({"train": 3, "val": 2}, apart=1, holds=_VOC_FILES), "voc")
def voc():
    return _voc()


@miniature(Right({"train": 1, "val": 2}, apart=3, holds=_VOC_FILES), "voc-segmentation")
def voc_segmentation():
    return _voc()
