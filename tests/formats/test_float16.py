"""Half precision is widened, since Binsparse lacks it."""

import h5py
import numpy as np
import pytest
from support import assert_same, flip_in

import binsparse as bsp

HALVES = np.array([6e-8, 0.1, -65504, np.inf, *range(1, 21)], "f2")
WIDE = np.diag(HALVES).astype("f4")
PARTS = {"data": HALVES, "indices": np.arange(24), "indptr": np.arange(25)}


@pytest.mark.parametrize("is_dense", [False, True])
def test_anndata(tiny_blocks, is_dense):
    with h5py.File("a.h5ad", "w") as file:
        file.attrs["encoding-type"] = "anndata"
        if is_dense:
            file["X"] = WIDE.astype(">f2")
        else:
            file.create_group("X").update(PARTS)
            file["X"].attrs.update({"encoding-type": "csr_matrix", "shape": WIDE.shape})
    bsp.convert("a.h5ad", "a.h5")
    for name in ("a.h5ad", "a.h5"):
        assert_same(bsp.load(name), WIDE)
    with bsp.open("a.h5ad") as file:
        assert_same(file["X"][[1, 3, 20]], WIDE[[1, 3, 20]])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_pydata_with_a_fill(tiny_blocks, save):
    save("a.npz", data=HALVES, coords=[range(24)], shape=[25], fill_value=np.float16(0.3))
    assert_same(bsp.load("a.npz", to="numpy"), np.append(HALVES, np.float16(0.3)).astype("f4"))


def test_the_checksum_still_covers_the_values(tiny_blocks):
    np.savez("a.npz", format="csr", shape=WIDE.shape, **PARTS)
    assert_same(bsp.load("a.npz"), WIDE)
    flip_in("a.npz", HALVES.tobytes())
    with pytest.raises(bsp.FormatError, match="checksum"):
        bsp.load("a.npz")


def test_a_numpy_array_is_widened_only_on_the_way_to_binsparse():
    np.save("a.npy", HALVES)
    assert_same(bsp.load("a.npy"), HALVES)
    bsp.convert("a.npy", "a.h5")
    assert_same(bsp.load("a.h5"), HALVES.astype("f4"))
