"""Writes a source of each kind with any number of items. Each writer fills a folder, and the items are tiny."""

import io
import json
import tarfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import aiinfra_data

PICTURE = b"\xff\xd8\xff\xe0" + bytes(60)


def class_folders(root: Path, count: int) -> None:
    _write_files(root / "source", _pictures(count))


def sidecars(root: Path, count: int) -> None:
    """Puts each ten pictures in a folder, and their captions in another beside it."""
    pictures = [f"pictures_{number // 10}/{number}.jpg" for number in range(count)]
    captions = [f"captions_{number // 10}/{number}.txt" for number in range(count)]
    _write_zip(root / "source.zip", pictures + captions)


def patterns(root: Path, count: int) -> None:
    names = (f"{number % 10}_speaker{number % 97}_{number}" for number in range(count))
    _write_zip(root / "source.zip", (path for name in names for path in (f"img/{name}.jpg", f"seg/{name}.png")))


def label_table(root: Path, count: int) -> None:
    """The same ten names occur in every folder. One table has whole paths, and the other lacks the top folder."""
    names = [f"clip{number // 10:06d}/{number % 10}.jpg" for number in range(count)]
    _write_zip(root / "source.zip", (f"frames/{name}" for name in names))
    for table, top in (("whole.csv", "frames/"), ("short.csv", "")):
        rows = (f"{top}{name},class{number % 1000}" for number, name in enumerate(names))
        _write_lines(root / table, ["path,label", *rows])


def many_classes(root: Path, count: int) -> None:
    classes = [f"class{number:07d}" for number in range(count)]
    _write_zip(root / "source.zip", (f"{name}/1.jpg" for name in classes))
    _write_lines(root / "classes.txt", reversed(classes))


def coco(root: Path, count: int) -> None:
    _write_zip(root / "source" / "images.zip", (f"{number}.jpg" for number in range(count)))
    content = {
        "images": [{"id": number, "file_name": f"{number}.jpg"} for number in range(count)],
        "annotations": [
            {"id": number, "image_id": number % count, "category_id": number % 80, "bbox": [1, 2, 30, 40]}
            for number in range(3 * count)
        ],
        "categories": [{"id": number, "name": f"thing{number}"} for number in range(80)],
    }
    (root / "source" / "instances.json").write_text(json.dumps(content))


def one_zip(root: Path, count: int) -> None:
    _write_zip(root / "source.zip", _pictures(count))


def one_tar(root: Path, count: int) -> None:
    with tarfile.open(root / "source.tar", "w") as archive:
        for name in _pictures(count):
            member = tarfile.TarInfo(name)
            member.size = len(PICTURE)
            archive.addfile(member, io.BytesIO(PICTURE))


def many_archives(root: Path, count: int) -> None:
    for number in range(count):
        _write_zip(root / "source" / f"class{number}.zip", (f"{member}.jpg" for member in range(5)))


def csv_rows(root: Path, count: int) -> None:
    rows = (f"sentence {number},{number / 8},{number % 10}" for number in range(count))
    _write_lines(root / "source.csv", ["text,score,label", *rows])


def wide_csv(root: Path, count: int) -> None:
    header = ",".join(f"gene{column}" for column in range(count))
    rows = (",".join(str(row + column) for column in range(count)) for row in range(20))
    _write_lines(root / "source.csv", [header, *rows])


def jsonl_rows(root: Path, count: int) -> None:
    rows = ({"text": f"sentence {number}", "tags": [number, "a"], "label": number % 10} for number in range(count))
    _write_lines(root / "source.jsonl", map(json.dumps, rows))


def jsonl_new_keys(root: Path, count: int) -> None:
    rows = ({"text": f"sentence {number}", f"key{number}": number} for number in range(count))
    _write_lines(root / "source.jsonl", map(json.dumps, rows))


def parquet_rows(root: Path, count: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"image": [PICTURE] * count, "label": np.arange(count) % 10}), root / "source.parquet")


def hdf5_rows(root: Path, count: int) -> None:
    import h5py

    with h5py.File(root / "source.h5", "w") as file:
        file["x"] = np.ones((count, 8, 8), np.uint8)
        file["y"] = np.arange(count) % 10


def hdf5_groups(root: Path, count: int) -> None:
    import h5py

    with h5py.File(root / "source.h5", "w") as file:
        for number in range(count):
            file[f"data/demo_{number}/actions"] = np.ones((4 + number % 3, 4), np.float32)


def packed_dataset(root: Path, count: int) -> None:
    pack_iterable(count, str(root / "source"))


def iterable(root: Path, count: int) -> None:
    (root / "count").write_text(str(count))


def pack_iterable(count: int, output: str) -> None:
    rows = ({"__key__": str(number), "image": PICTURE, "label": number % 10} for number in range(count))
    aiinfra_data.pack(rows, output, workers=1)


def _pictures(count: int) -> Iterable[str]:
    return (f"class{number // 50 + number % 2}/{number}.jpg" for number in range(count))


def _write_files(root: Path, names: Iterable[str]) -> None:
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(PICTURE)


def _write_zip(path: Path, names: Iterable[str]) -> None:
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, PICTURE)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines))
