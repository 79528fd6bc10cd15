"""Trees of files with odd names, links and archives. A dict stands for a folder, and is the oracle."""

import copy
import io
import os
import stat
import tarfile
import zipfile
from typing import NamedTuple

from hypothesis import event, given
from hypothesis import strategies as st

from aiinfra_data import Layout, verify
from tests.properties.harness import (
    assert_verify_fails,
    empty_folder,
    examples,
    formats,
    pack_and_unpack,
    read_samples,
    write_source,
)
from tests.support import read_tree

ARCHIVES = (".zip", ".tar", ".tar.gz", ".tar.bz2", ".tar.xz")
NEW = "new"  # No generated name has these letters.


class Link(NamedTuple):
    target: str


class Folder(NamedTuple):
    entries: dict
    extension: str
    """It is empty for a plain folder, and otherwise names the kind of archive."""


stems = st.text("abA01 -_é猫\n\x1b'\"*?{[%$", min_size=1, max_size=4) | st.sampled_from(["train", "rows", "x" * 200])
names = st.builds(str.__add__, stems, st.sampled_from(["", ".bin", ".bin", ".a.b", ".txt", ".jpg"]))
contents = st.binary(min_size=1, max_size=20) | st.sampled_from([b"", bytes(1500)])


@st.composite
def folders(draw, depth=2):
    below = st.builds(Folder, folders(depth - 1), st.sampled_from(["", "", *ARCHIVES])) if depth else st.nothing()
    entries = draw(st.dictionaries(names, contents | below, min_size=1, max_size=3))
    files = [name for name, entry in entries.items() if isinstance(entry, bytes)]
    if files and draw(st.booleans()):
        entries["link.bin"] = Link(draw(st.sampled_from(files)))
    return entries


def members(entries, prefix=""):
    """Yields the name of each file with its bytes or its link. An archive is one file."""
    for name, entry in entries.items():
        if not isinstance(entry, Folder):
            yield prefix + name, entry
        elif entry.extension:
            yield prefix + name + entry.extension, archive_bytes(entry)
        else:
            yield from members(entry.entries, f"{prefix}{name}/")


def archive_bytes(folder):
    data = io.BytesIO()
    if folder.extension == ".zip":
        with zipfile.ZipFile(data, "w") as archive:
            for name, entry in members(folder.entries):
                member = zipfile.ZipInfo(name)
                member.external_attr = (stat.S_IFLNK if isinstance(entry, Link) else stat.S_IFREG) << 16
                archive.writestr(member, entry.target if isinstance(entry, Link) else entry, zipfile.ZIP_DEFLATED)
        return data.getvalue()
    level = {"preset": 0} if folder.extension == ".tar.xz" else {}
    with tarfile.open(fileobj=data, mode=f"w:{folder.extension[5:]}", **level) as archive:
        for name, entry in members(folder.entries):
            member = tarfile.TarInfo(name)
            if isinstance(entry, Link):
                member.type, member.linkname = tarfile.SYMTYPE, entry.target
                archive.addfile(member)
            else:
                member.size = len(entry)
                archive.addfile(member, io.BytesIO(entry))
    return data.getvalue()


def write(entries):
    for name, entry in members(entries, "src/"):
        os.makedirs(os.path.dirname(name), exist_ok=True)
        if isinstance(entry, Link):
            os.symlink(entry.target, name)
        else:
            with open(name, "wb") as file:
                file.write(entry)


def expected_files(entries, prefix=""):
    files = {}
    for name, entry in entries.items():
        if isinstance(entry, Folder):
            files |= expected_files(entry.entries, f"{prefix}{name}/")
        else:
            files[prefix + name] = entries[entry.target] if isinstance(entry, Link) else entry
    return files


def changed(entries, draw):
    """Returns a copy with one change, at any depth."""
    root = entries = copy.deepcopy(entries)
    name = draw(st.sampled_from(list(entries)))
    while isinstance(entries[name], Folder) and draw(st.booleans()):
        entries = entries[name].entries
        name = draw(st.sampled_from(list(entries)))
    entry = entries[name]
    choices = ["add", "add a hidden file", "add a snapshot", "remove", "rename"]
    if isinstance(entry, bytes):
        choices += ["grow", "alter a byte"] if entry else ["grow"]
    event(change := draw(st.sampled_from(choices)))
    if change == "add":
        entries[f"{NEW}.bin"] = draw(contents)
    elif change == "add a hidden file":
        entries[draw(st.sampled_from([".", "._"])) + NEW] = b"precious"
    elif change == "add a snapshot":
        entries[".snapshots"] = Folder({NEW: b"precious"}, "")
    elif change == "remove":
        del entries[name]
    elif change == "rename":
        entries[NEW + name] = entries.pop(name)
    elif change == "grow":
        entries[name] += b"\0"
    else:
        altered = bytearray(entry)
        altered[draw(st.integers(0, len(entry) - 1))] ^= 1
        entries[name] = bytes(altered)
    return root


@examples
@given(folders(), formats, st.booleans(), st.data())
def test_a_tree_comes_back_and_any_change_is_found(tree, format_name, guess, data):
    with empty_folder():
        write_source(write, tree)
        layout = Layout() if guess else Layout(fields={"data": "{path}"}, splits="none")
        if not pack_and_unpack(format_name, layout=layout):
            return
        files = expected_files(tree)
        assert read_tree("back") == files
        samples = read_samples()
        for sample in samples:
            assert files[sample["__key__"]] in sample.values()
        if not guess:
            assert {sample["__key__"]: sample["data"] for sample in samples} == files
        report = verify("out", source="src")
        assert (report.problems, report.restorable, report.can_delete_source) == ([], len(files), True)

        write_source(write, changed(tree, data.draw))
        assert_verify_fails()
