"""Every stored byte is under a checksum, which is verified before the byte is believed."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from support import assert_same, read_raw

import binsparse as bsp

ODD_BYTES = np.array([0, 255, 1, 2], "u1")
TRUTH = np.array([False, True, True, True])


def test_booleans_of_any_byte_are_stored_as_0_and_1(tiny_blocks, path):
    odd = ODD_BYTES.copy()
    bsp.save(path, odd.view(bool))
    assert_same(bsp.load(path), TRUTH)
    assert bsp.validate(path) == []
    assert_same(odd, ODD_BYTES)
    A = scipy.sparse.csr_array((odd[1:].view(bool), [0, 1, 2], [0, 3]))
    for options in ({"threads": 2}, {"iso": True}):
        bsp.save(path, A, **options)
        assert_same(bsp.load(path).data, TRUTH[1:])
        assert bsp.validate(path) == []


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "i1", "?"])
def test_another_programs_booleans_are_summed_as_stored(dtype, mmap):
    bsp.save("a.h5", TRUTH)
    header = read_raw("a.h5")[0]
    header["binsparse"] |= {"fill": True, "data_types": {"values": "bint8", "fill_value": "bint8"}}
    arrays = {"values": ODD_BYTES.view(dtype), "fill_value": ODD_BYTES[1:2].view(dtype)}
    np.savez("a.bsp.npz", binsparse=json.dumps(header), **arrays)
    tensor = bsp.load("a.bsp.npz", to="tensor", mmap=mmap)
    assert_same(tensor, TRUTH)
    assert tensor.fill_value.tobytes() == b"\1"


def flip_in(path, content, bit=1):
    """Flip a bit in the last of these bytes, wherever in the file or folder they are."""
    files = [Path(path)] if Path(path).is_file() else Path(path).rglob("*")
    (file,) = [file for file in files if file.is_file() and content in file.read_bytes()]
    data = bytearray(file.read_bytes())
    data[data.index(content) + len(content) - 1] ^= bit
    file.write_bytes(data)


def test_spare_room_does_not_switch_the_checksum_off():
    parts = {"data": [1.5, 2.5, 9], "indices": [0, 1, 0], "indptr": [0, 2], "shape": [1, 2]}
    np.savez("a.npz", format="csr", **parts)
    assert_same(bsp.load("a.npz"), [[1.5, 2.5]])
    flip_in("a.npz", np.float64(2.5).tobytes())
    with pytest.raises(bsp.FormatError, match="'data'"):
        bsp.load("a.npz")
