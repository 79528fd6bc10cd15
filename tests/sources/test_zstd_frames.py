import struct

import pyarrow
import pytest

from aiinfra_data import pack
from tests.support import class_files, samples_of, tar_bytes, write_tree


@pytest.mark.parametrize("magic", [0x184D2A50, 0x184D2A5F])
def test_a_tar_may_have_skippable_frames_as_pzstd_writes_them(magic):
    tar = tar_bytes(class_files(6))
    frames = [pyarrow.compress(half, "zstd", asbytes=True) for half in (tar[:5000], tar[5000:])]
    framed = b"".join(struct.pack("<III", magic, 4, len(frame)) + frame for frame in frames)
    write_tree(".", {"d.tar": tar, "d.tar.zst": framed})
    pack("d.tar", "plain")
    pack("d.tar.zst", "framed")
    assert samples_of("framed") == samples_of("plain")
