"""Files that a release wrote must open in every later one. Never rewrite the samples."""

import numpy as np
import pytest
import scipy.sparse
from support import PROJECT, assert_identical, assert_same

import binsparse as bsp

MATRIX = scipy.sparse.csr_array([[1.5, 0, 2], [0, 0, 0], [2, 0, -0.25]])
CUBE = bsp.Tensor(
    bsp.Dense(
        bsp.SparseCOO(bsp.Element([2j], count=2), (2, 3), np.uint8([[0, 1], [2, 0]]), [0, 0, 2]), 2
    ),
    transpose=[1, 2, 0],
    fill_value=1,
    attrs={"note": "é"},
)
VALUES = {
    "a/b": [None, True, 7, 0.5, float("inf"), 1j, b"\xff", "text", np.float32(0.1)],
    3: (np.array(["a", "é"]), np.array([True, False])),
}


@pytest.mark.parametrize("suffix", [".bsp.h5", ".bsp.npz", ".bspnpy", ".zarr"])
@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_the_samples_of_each_release(release, suffix):
    pytest.importorskip("zarr" if suffix == ".zarr" else "h5py")
    path = PROJECT / f"spec/samples/{release}/sample{suffix}"
    assert bsp.validate(path) == []
    for group in (None, "triangle", "appended"):
        assert_same(bsp.load(path, group=group), MATRIX)
    assert bsp.info(path, group="triangle").structure == "symmetric_lower"
    cube = bsp.load(path, group="cube", to="tensor")
    assert (cube.descriptor, cube.attrs) == (CUBE.descriptor, CUBE.attrs)
    assert_same(cube, CUBE)
    assert_identical(bsp.load(path, group="nested"), VALUES)


@pytest.mark.parametrize("suffix", [".bsp.h5", ".zarr"])
def test_the_zstd_samples(suffix):
    pytest.importorskip("zarr" if suffix == ".zarr" else "h5py")
    assert_same(bsp.load(PROJECT / f"spec/samples/0.2.0/zstd{suffix}"), MATRIX)


@pytest.mark.parametrize("suffix", [".bsp.h5", ".bsp.npz"])
def test_the_labelled_samples(suffix):
    cells = bsp.load(PROJECT / f"spec/samples/labelled-by-0.1.0/cells{suffix}", to="tensor")
    assert_same(cells, MATRIX)
    assert [list(names) for names in cells.labels] == [
        ["g1", "g2", "g3"],
        ["AAC-1", "GTT-1", "TTA-1"],
    ]
    cube = bsp.load(PROJECT / f"spec/samples/0.2.0/labelled{suffix}", to="tensor")
    assert_same(cube, np.arange(6).reshape(2, 1, 3))
    assert (list(cube.labels[0]), cube.labels[1], list(cube.labels[2])) == (
        ["a", "é"],
        None,
        [7, 8, 9],
    )
