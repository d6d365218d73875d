"""Input that NumPy or another library would let pass, or refuse in its own words."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from support import random_csr, run_python

import binsparse as bsp

MASKED = np.ma.array([1, 0], mask=[False, True])


def write(method, *arguments):
    with bsp.writer("a.h5", shape=(None, 2), dtype="f8") as out:
        getattr(out, method)(*arguments)


@pytest.mark.parametrize(
    "action",
    [
        lambda: write("add", [[0, 1], [0, 1]], MASKED),
        lambda: write("add", [MASKED, [0, 1]], 1),
        lambda: write("append", MASKED[None]),
        lambda: write("append", [MASKED]),
        lambda: bsp.Element(MASKED),
        lambda: bsp.SparseList(bsp.Element([1, 2]), 2, MASKED),
        lambda: bsp.Tensor(bsp.Dense(bsp.Element([1]), 1), fill_value=np.ma.masked),
        lambda: bsp.concat([np.eye(2)]) @ MASKED,
    ],
)
def test_a_mask_is_never_dropped(action):
    with pytest.raises(bsp.ConversionError, match="would lose its mask"):
        action()


@pytest.mark.parametrize("make", [bsp.Tensor.from_array, lambda A: bsp.concat([A])])
@pytest.mark.parametrize("other", [0, np.float32(1), np.eye(2), scipy.sparse.eye_array(2)])
def test_a_comparison_is_not_one_boolean(make, other):
    tensor = make(np.eye(2))
    with pytest.raises(TypeError, match="not compared entry by entry"):
        _ = tensor != other
    assert tensor in [None, "text", make(np.eye(2)), tensor] and tensor in {tensor}


@pytest.mark.parametrize("transpose", [(2, 0, 1), [0, 1, 2], "yes"])
def test_transpose_is_no_order_of_axes(transpose):
    bsp.save("a.h5", np.ones((2, 3, 4)))
    with pytest.raises(bsp.OptionError, match="transpose reverses the axes"):
        bsp.convert("a.h5", "b.h5", transpose=transpose)


@pytest.mark.parametrize("to", ["scipy", "numpy", "torch", "sparse", "dask", "tensor"])
def test_more_positions_than_a_library_counts(to):
    pytest.importorskip("numpy" if to == "tensor" else to)
    pytest.importorskip("sparse" if to == "dask" else "numpy")
    Path("a.tns").write_text("1 1 1 1 1.5\n500000 17000000 2000000 1443 2.5\n")
    if to in ("numpy", "torch"):
        with pytest.raises(bsp.BinsparseError, match=r"a\.tns: .*shape"):
            bsp.load("a.tns", to=to)
    else:
        assert bsp.load("a.tns", to=to).shape == (500000, 17000000, 2000000, 1443)


@pytest.mark.parametrize("suffix", ["edges", "edgelist", "el", "NCOL", "txt", "el.gz"])
def test_a_suffix_that_is_only_read_does_not_get_hdf5(suffix):
    with pytest.raises(bsp.ConversionError, match="are not written"):
        bsp.save(f"a.{suffix}", random_csr())


@pytest.mark.parametrize(
    ("package", "target"),
    [("zarr", "a.zarr"), ("pyarrow", "a.parquet"), ("aiohttp", "http://127.0.0.1:1/a")],
)
def test_a_missing_package_is_our_error(package, target):
    script = f"""
import sys; sys.modules[{package!r}] = None
import binsparse, numpy
try: binsparse.save({target!r}, numpy.eye(2))
except binsparse.MissingPackageError as error: print(error)
"""
    done = run_python(script)
    assert ("pip install" in done.stdout, done.stderr) == (True, "")


@pytest.mark.parametrize(
    ("rows", "structure", "cause"),
    [
        ([[1, 2], [2.5, 0]], "symmetric", r"\(0, 1\) is 2.0, and \(1, 0\) is 2.5, .* off by 0.5"),
        ([[0, 2], [2, 0]], "skew_symmetric", r"\(0, 1\) is 2, and \(1, 0\) is 2, .* off by 4"),
        ([[1, 0], [3, 0]], "symmetric", r"\(1, 0\) is stored, and \(0, 1\) is not"),
        ([[1, 3], [0, 1]], "symmetric", r"\(0, 1\) is stored, and \(1, 0\) is not"),
    ],
)
def test_the_entry_that_spoils_a_structure_is_named(rows, structure, cause):
    with pytest.raises(bsp.ConversionError, match=cause):
        bsp.save("a.h5", scipy.sparse.csr_array(rows), structure=structure)
    with pytest.raises(bsp.ConversionError, match=r"entry \(0, 1\) is .* off by"):
        bsp.save("a.mtx", np.array(rows), structure=structure)
