"""Makes the files of miniatures. Each holds its own name, so a file in the wrong sample is noticed."""

import io
import json
import zlib

import h5py

from tests import support


def picture(name, mode="RGB"):
    """Its colour follows from its name too, so that it is still known once it is decoded."""
    kind = {"png": "PNG", "ppm": "PPM"}.get(name[-3:], "JPEG")
    colour = tuple(zlib.crc32(name.encode()).to_bytes(4)[: len(mode)])
    return support.picture((8, 8), kind, colour, mode) + name.encode()


def mask(name):
    return picture(name, "L")


def named(name):
    """Returns content for a file that nothing decodes."""
    signatures = {"wav": b"RIFF\0\0\0\0WAVE", "flac": b"fLaC\0", "mp3": b"ID3", "mp4": b"\0\0\0\x18ftypmp42"}
    return signatures.get(name.rpartition(".")[2], b"") + name.encode()


def pictures(names):
    return {name: picture(name) for name in names}


def masks(names):
    return {name: mask(name) for name in names}


def others(names):
    return {name: named(name) for name in names}


def lines(*parts):
    """Each part is a line, or an iterable of lines."""
    return "".join(f"{line}\n" for part in parts for line in ([part] if isinstance(part, str) else part))


def json_lines(rows):
    return lines(map(json.dumps, rows))


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def archive(name, files):
    """Returns the one file that holds these."""
    members = {member: data.encode() if isinstance(data, str) else data for member, data in files.items()}
    if name.endswith(".zip"):
        return {name: support.zip_bytes(members)}
    return {name: support.tar_bytes(members, "gz" if name.endswith("gz") else "")}


def hdf5(**arrays):
    data = io.BytesIO()
    with h5py.File(data, "w") as file:
        file.update(arrays)
    return data.getvalue()


def each(names, count):
    """Counts the samples of labels or splits that are all of one size."""
    return dict.fromkeys(names.split() if isinstance(names, str) else names, count)
