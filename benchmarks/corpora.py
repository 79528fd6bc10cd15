"""Makes seeded class trees with the file sizes of known datasets. The files start like JPEGs but do not decode."""

import math
import random
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Shape(NamedTuple):
    files: int
    classes: int
    mean_bytes: int
    sigma: float


CORPORA = {"photos": Shape(20_000, 100, 110_000, 0.6), "thumbs": Shape(200_000, 200, 3_000, 0.3)}


def made(path: Path, make: Callable[[Path], object]) -> Path:
    """Makes an input once, and keeps it for later runs."""
    if not path.exists():
        unfinished = path.with_name(f"unfinished-{path.name}")
        remove(unfinished)
        make(unfinished)
        unfinished.rename(path)
    return path


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def corpus(work: Path, name: str, scale: float = 1, flat: bool = False) -> Path:
    shape = CORPORA[name]

    def write(root: Path) -> None:
        generator = random.Random(0)
        centre = math.log(shape.mean_bytes) - shape.sigma**2 / 2
        for label in (f"n{number:08d}" for number in range(shape.classes)):
            folder = root if flat else root / label
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(max(1, int(shape.files * scale) // shape.classes)):
                noise = generator.randbytes(int(generator.lognormvariate(centre, shape.sigma)))
                (folder / f"{label}_{number}.JPEG").write_bytes(b"\xff\xd8\xff\xe0" + noise + b"\xff\xd9")

    folder_name = name
    if scale != 1:
        folder_name += f"-x{scale:g}"
    if flat:
        folder_name += "-flat"
    return made(work / folder_name, write)
