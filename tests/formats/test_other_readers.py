"""What other tools make of the files that we write, and their checksums."""

import time
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from support import assert_same, flip_in, random_csr

import binsparse as bsp

MARK = np.float64(1234.5678)


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.coo_array])
def test_a_vector_in_matrix_market_is_a_column_to_others(kind):
    bsp.save("a.mtx", kind(vector := np.array([0, 1.5, 2])), attrs={"comment": "% mine"})
    assert_same(scipy.io.mmread("a.mtx", spmatrix=False), vector[:, None])
    bsp.convert("a.mtx", "a.h5", memory=1)
    for name in ("a.mtx", "a.h5"):
        assert_same(bsp.load(name), vector)
        assert bsp.info(name).attrs == {"comment": "% mine"}


@pytest.mark.parametrize("content", [MARK.tobytes(), b'"names": ["first'])
def test_damage_to_parquet_is_noticed(content):
    pytest.importorskip("pyarrow")
    A = random_csr(2, 200, 1)
    A.data = np.random.default_rng(0).random(A.nnz)
    A.data[100] = MARK
    bsp.save("a.parquet", A, labels=(["first", "second"], None))
    flip_in("a.parquet", content)
    with pytest.raises(bsp.FormatError, match="checksum"):
        bsp.load("a.parquet")


def test_damage_to_a_torch_file_is_noticed():
    torch = pytest.importorskip("torch")
    torch.save(torch.tensor([MARK]), "a.pt")
    flip_in("a.pt", MARK.tobytes())
    with pytest.raises(bsp.FormatError, match="fails its checksum"):
        bsp.load("a.pt")
    assert bsp.load("a.pt", check="structure").shape == (1,)


def test_a_later_save_gives_the_same_bytes():
    def save_all():
        for name in names:
            compression = None if name.endswith("npy") else "gzip"
            bsp.save(name, random_csr(2, 2, 1), labels=(["a", "b"], None), compression=compression)
        return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}

    pytest.importorskip("zarr")
    pytest.importorskip("pyarrow")
    suffixes = "h5 bsp.npz zarr bspnpy h5ad npz mat mtx.gz 10x parquet csv.bz2"
    names = [f"a.{suffix}" for suffix in suffixes.split()]
    # Twice, since ISA-L's output now and then depends on where its buffers lie.
    early = [save_all(), save_all()]
    time.sleep(2.05)  # A zip counts time in steps of two seconds.
    late = [save_all(), save_all()]
    for file in early[0]:
        assert {saved[file] for saved in early} & {saved[file] for saved in late}, file
