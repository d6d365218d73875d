import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from support import (
    assert_same,
    needs_posix,
    random_case,
    random_csr,
    rngs,
    slow_property,
    write_raw,
)

import binsparse as bsp


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def sparse():
    return pytest.importorskip("sparse")


@pytest.fixture(
    params=["torch_stand_in", pytest.param("torch_on_a_gpu", marks=pytest.mark.gpu), "cpu"]
)
def device(request, torch):
    if request.param == "cpu":
        return "cpu"
    request.getfixturevalue(request.param)
    return "cuda"


@given(rng=rngs)
def test_any_tensor_reaches_torch_and_comes_back(torch, device, tiny_blocks, rng):
    case = random_case(rng, dtype=rng.choice(["f8", "i2", "c16", "?"]), zero_fill=True)
    bsp.save("a.h5", case.tensor())
    with torch.inference_mode(bool(rng.integers(2))):
        loaded = bsp.load("a.h5", to="torch", device=device, check=bool(rng.integers(2)))
        got = loaded.to_dense().numpy(force=True)
    if loaded.is_sparse:  # Only sound, coalesced indices pass this.
        parts = loaded.indices(), loaded.values(), loaded.shape
        torch.sparse_coo_tensor(*parts, is_coalesced=True, check_invariants=True)
    np.testing.assert_array_equal(got, case.dense, strict=True)
    assert_same(bsp.Tensor.from_array(loaded), case.dense)


@pytest.mark.parametrize("format", ["CSR", "CSC", "COO"])
@pytest.mark.parametrize("structure", [None, "symmetric"])
def test_torch_layouts(torch, device, format, structure):
    A = random_csr(9, 9) + random_csr(9, 9).T
    bsp.save("a.h5", A, structure=structure, index_dtype="smallest")
    loaded = bsp.load("a.h5", to="torch", device=device, format=format, dtype="float32")
    assert loaded.layout == getattr(torch, f"sparse_{format.lower()}")
    assert_same(loaded.to_dense().numpy(force=True), A.astype("float32"))


@pytest.mark.parametrize("index_dtype", [None, "int32", "int64"])
@pytest.mark.parametrize("format", ["CSR", "CSC"])
@pytest.mark.parametrize("stored", ["CSR", "CSC", "COO", "COOC", "DCSR", "symmetric"])
def test_converted_indices_keep_the_type_asked_for(torch, device, stored, format, index_dtype):
    A = random_csr(9, 9) + random_csr(9, 9).T
    options = {"structure" if stored == "symmetric" else "format": stored}
    bsp.save("a.h5", A, index_dtype="uint8", **options)
    loaded = bsp.load("a.h5", to="torch", device=device, format=format, index_dtype=index_dtype)
    by_row = loaded if format == "CSR" else loaded.t()
    expected = A if format == "CSR" else A.T.tocsr()
    for got, part in (by_row.crow_indices(), "indptr"), (by_row.col_indices(), "indices"):
        assert_same(got.numpy(force=True), getattr(expected, part).astype(index_dtype or "int32"))


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
@pytest.mark.parametrize("stored", ["CSR", "CSC", "COOC"])
def test_unsorted_files_of_unsigned_values(torch, device, stored, dtype, check):
    arrays = {"indices_1": [3, 0, 0, 1, 2], "values": np.array([2, 1, 3, 4, 5], dtype)}
    if stored == "COOC":
        arrays |= {"pointers_to_1": None, "indices_0": [0, 0, 2, 2, 2]}
    write_raw(format=stored, shape=[3, 4] if stored == "CSR" else [4, 3], arrays=arrays)
    loaded = bsp.load("raw.h5", to="torch", device=device, check=check)
    assert_same(bsp.Tensor.from_array(loaded), bsp.load("raw.h5"))


def test_loads_in_threads_leave_the_warning_filters_alone(torch, monkeypatch):
    bsp.save("a.h5", random_csr())
    bsp.load("a.h5", to="torch")  # Imports may add filters of their own.
    before, seen, make = list(warnings.filters), [], torch.sparse_csr_tensor

    def spy(*arguments, **options):
        # Whether a passing change outlives the loads is down to a race, so allow none.
        seen.append(list(warnings.filters))
        return make(*arguments, **options)

    monkeypatch.setattr(torch, "sparse_csr_tensor", spy)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: bsp.load("a.h5", to="torch"), range(20)))
    assert [*seen, warnings.filters] == [before] * 21


def test_every_torch_layout_is_saved(torch):
    matrix = torch.tensor(random_csr(6, 4, 0.4).toarray())
    stacked = torch.stack([matrix, -matrix])
    for tensor, format in [
        (matrix.T, "DMATC"),
        (matrix.to_sparse_csr(), "CSR"),
        (matrix.to_sparse_csc(), "CSC"),
        (matrix.to_sparse_bsr((3, 2)), "CSR"),
        (matrix.to_sparse_bsc((2, 2)), "CSC"),
        (stacked.to_sparse(2), "custom"),
        (stacked.to_sparse_csr(), "custom"),
        (stacked.to_sparse_bsc((3, 2)), "custom"),
        (stacked.to_sparse_csc(dense_dim=1), "custom"),
        ((matrix * 1j).conj(), "DMATR"),
    ]:
        bsp.save("a.h5", tensor)
        assert bsp.info("a.h5").format == format
        np.testing.assert_array_equal(
            bsp.load("a.h5", to="numpy"), tensor.to_dense().numpy(force=True)
        )
    bsp.save("a.h5", stacked.to_sparse(2))
    assert bsp.load("a.h5", to="torch").dense_dim() == 1


def test_uncoalesced_input_that_requires_grad(torch):
    values = [[1.0, 2], [3, 4], [5, 6]]
    tensor = torch.sparse_coo_tensor([[2, 0, 2]], values, (3, 2), requires_grad=True)
    bsp.save("a.h5", tensor)
    assert bsp.load("a.h5", to="numpy").tolist() == [[3, 4], [0, 0], [6, 8]]
    assert (tensor.is_coalesced(), tensor.requires_grad) == (False, True)


def test_torch_shares_memory_on_the_cpu(torch):
    A = random_csr()
    tensor = bsp.Tensor.from_array(A).to("torch")
    assert tensor.values().data_ptr() == A.data.ctypes.data
    assert tensor.col_indices().data_ptr() == A.indices.ctypes.data
    assert np.shares_memory(bsp.Tensor.from_array(tensor).to("scipy").data, A.data)


def test_what_torch_and_the_format_lack(torch):
    with pytest.raises(bsp.ConversionError, match=r"bfloat16.*dtype='float32'"):
        bsp.save("a.h5", torch.ones(2, dtype=torch.bfloat16))
    bsp.save("a.h5", torch.ones(2, dtype=torch.bfloat16), dtype="float32")
    if not torch.cuda.is_available():
        with pytest.raises(bsp.BinsparseError, match="torch cannot use cuda"):
            bsp.load("a.h5", to="torch", device="cuda")


class Rows:
    def __init__(self, lazy):
        self.lazy = lazy

    def __getitem__(self, rows):
        return self.lazy.read(rows, to="numpy")


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_data_loaders_workers(torch, start):
    if start not in torch.multiprocessing.get_all_start_methods():
        pytest.skip(f"no {start} here")
    bsp.save("a.h5", A := random_csr())
    batches = [[3, 1], [29, 0, 0]]
    with bsp.open("a.h5") as file:
        options = {"batch_size": None, "num_workers": 1, "multiprocessing_context": start}
        loader = torch.utils.data.DataLoader(Rows(file["/"]), sampler=batches, **options)
        for rows, batch in zip(batches, loader, strict=True):
            assert_same(batch.numpy(), A[rows])


@needs_posix
def test_batches_in_a_data_loaders_workers(torch):
    class Pass(torch.utils.data.IterableDataset):
        def __iter__(self):
            worker = torch.utils.data.get_worker_info()
            shard = worker.id, worker.num_workers
            return X.batches(7, shuffle=True, seed=0, shard=shard, to="torch")

    bsp.save("a.h5", A := random_csr(), compression="gzip")
    X, seen = bsp.concat(["a.h5", "a.h5"]), []
    options = {"batch_size": None, "num_workers": 2, "multiprocessing_context": "fork"}
    for rows, block in torch.utils.data.DataLoader(Pass(), **options):
        assert_same(block.to_dense().numpy(), A[rows.numpy() % 30])
        seen += rows.tolist()
    assert sorted(seen) == [*range(60)]


@slow_property(20)
@given(rng=rngs)
def test_any_tensor_reaches_pydata_and_comes_back(sparse, rng):
    case = random_case(rng, dtype="float64", index_dtype="int64")
    bsp.save("a.h5", case.tensor())
    loaded = bsp.load("a.h5", to="sparse")
    np.testing.assert_array_equal(loaded.todense(), case.dense, strict=True)
    np.testing.assert_array_equal(bsp.Tensor.from_array(loaded).to("numpy"), case.dense)


@pytest.mark.parametrize("shape", [(12,), (3, 4), (2, 3, 2)])
@pytest.mark.parametrize("format", ["coo", "gcxs", "dok"])
def test_every_pydata_class(sparse, format, shape):
    array = np.where(np.arange(12) % 3, np.nan, np.arange(12)).reshape(shape)
    bsp.save("a.h5", sparse.COO.from_numpy(array, fill_value=np.nan).asformat(format))
    loaded = bsp.load("a.h5", to="sparse")
    assert (loaded.nnz, np.isnan(loaded.fill_value)) == (4, True)
    assert isinstance(loaded, sparse.GCXS) == ((format, len(shape)) == ("gcxs", 2))
    assert_same(loaded.todense(), array)


@pytest.mark.parametrize("format", [None, "CSC", "COO"])
@pytest.mark.parametrize("stored", ["CSR", "COOC", "DCSR"])
def test_unsigned_values_which_torch_cannot_reorder(torch, device, stored, format):
    bsp.save("a.h5", A := random_csr(dtype="uint16"), format=stored)
    loaded = bsp.load("a.h5", to="torch", device=device, format=format, check=False)
    assert_same(bsp.Tensor.from_array(loaded), A)
