"""Files that a release wrote must open in every later one. Never rewrite the samples."""

import shutil

import h5py
import numpy as np
import pytest
import scipy.sparse
from support import PROJECT, assert_identical, assert_same, flip_in

import binsparse as bsp
from binsparse.runtime.limits import SIZES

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


@pytest.mark.parametrize("suffix", [".bsp.h5", ".bsp.npz", ".bspnpy", ".zarr"])
def test_the_samples_with_tables_of_checksums(monkeypatch, suffix):
    """They were written with blocks of 16 bytes, to keep them small."""
    pytest.importorskip("zarr" if suffix == ".zarr" else "h5py")
    monkeypatch.setattr(SIZES, "one_checksum_bytes", 32)
    expected, path = (
        np.arange(1.0, 25).reshape(6, 4),
        PROJECT / f"spec/samples/0.3.0/blocks{suffix}",
    )
    assert bsp.validate(path) == []
    assert_same(bsp.load(path), expected)
    (shutil.copytree if path.is_dir() else shutil.copyfile)(path, path.name)
    if suffix != ".zarr":  # Its own chunk is the whole array.
        flip_in(path.name, expected[-1, -1].tobytes())
        assert_same((X := bsp.concat([path.name]))[:2], expected[:2])
        with pytest.raises(bsp.FormatError, match="checksum"):
            X[5]


def test_a_file_without_tables_is_verified_before_a_copy_and_then_gets_them(tiny_blocks):
    bsp.save("a.h5", A := np.arange(1.0, 25).reshape(6, 4))
    with h5py.File("a.h5", "a") as file:
        del file["values_crc32"]
    bsp.convert("a.h5", "b.h5")
    with h5py.File("b.h5") as file:
        assert file["values_crc32"].size == 13
    flip_in("a.h5", A[0, 0].tobytes() + A[0, 1].tobytes())
    one_row = bsp.Tensor.from_array(A[:1])
    for copy in (bsp.concat(["a.h5"]), bsp.concat([one_row, "a.h5"])):
        with pytest.raises(bsp.FormatError, match="checksum"):
            bsp.save("c.h5", copy)


@pytest.mark.parametrize("suffix", [".bsp.h5", ".bsp.npz"])
def test_the_annotated_samples(suffix):
    X = bsp.load(PROJECT / f"spec/samples/0.3.0/annotated{suffix}", to="tensor")
    assert_same(X, MATRIX)
    assert X.labels[0].tolist() == ["a", "", "é" * 40]
    assert {name: column.tolist() for name, column in X.annotations[0].items()} == {
        "type": ["T", None, "B"],
        "age": [1, None, 3],
        "names": ["x", None, "z"],
    }


def packed_sample():
    """It has a run of each mode, with and without exceptions."""
    numbers = np.arange(3000)
    counts = scipy.sparse.csr_array(((numbers**2 % 997 == 1) * 900 + numbers % 3).reshape(3, -1))
    return {
        "counts": counts.astype("f4"),
        "roots": np.sqrt(numbers[:300]),
        "signs": numbers % 5 - 2,
    }


def test_the_packed_sample():
    found = bsp.load(PROJECT / "spec/samples/0.3.0/packed.bsp.h5")
    for name, array in packed_sample().items():
        assert_same(found[name], array)
