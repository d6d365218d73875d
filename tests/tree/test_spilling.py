"""Saves that outgrow their working memory give the files that saves in memory do."""

import errno
import os
import signal
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from support import (
    Case,
    assert_same,
    flip_in,
    needs_linux,
    needs_posix,
    random_case,
    random_csr,
    random_levels,
    read_raw,
    rngs,
    run_python,
    slow_property,
    write_raw,
)

import binsparse as bsp
from binsparse.blocks import types
from binsparse.formats.text import matrix_market
from binsparse.lazy import spilling
from binsparse.runtime.limits import SIZES
from binsparse.storage.file_bytes import ScratchFile

LITTLE = 300


@pytest.fixture
def spills(tiny_blocks, monkeypatch):
    """The folder of each write to a scratch file."""
    folders, append = [], ScratchFile.append
    monkeypatch.setattr(
        ScratchFile,
        "append",
        lambda file, items: folders.append(file.folder) or append(file, items),
    )
    return folders


def assert_same_files(one, other):
    (header, arrays), (other_header, other_arrays) = read_raw(one), read_raw(other)
    assert (header, arrays.keys()) == (other_header, other_arrays.keys())
    for name, array in other_arrays.items():
        assert_same(arrays[name], array)
    assert bsp.validate(one) == []


@given(rng=rngs)
def test_any_layout_to_any_other(tiny_blocks, rng):
    case = random_case(rng, ndim=int(rng.integers(1, 5)))
    custom = Case(*random_levels(rng, case.dense.ndim), None, None, None, False, "").custom
    options = {"format": custom, "index_dtype": "int32", "iso": False}
    options |= {"compression": rng.choice([None, "gzip"]), "threads": int(rng.integers(1, 3))}
    bsp.save("a.h5", case.tensor(), attrs={"seed": 7})
    bsp.save("whole.h5", bsp.load("a.h5", to="tensor"), **options)
    bsp.convert("a.h5", "sorted.h5", memory=int(rng.choice([1, 100, LITTLE])), **options)
    assert_same_files("sorted.h5", "whole.h5")


@pytest.mark.parametrize("source", ["a.h5", "a.mtx.gz", "a.tns", "a.csv", "a.libsvm", "a.h5ad"])
def test_a_transposition_spills_beside_the_target(spills, source):
    bsp.save(source, A := random_csr(density=0.5))
    os.mkdir("out")
    bsp.convert(source, "out/b.h5", format="CSR", transpose=True, memory=2000)
    assert_same(bsp.load("out/b.h5"), A.T)
    assert set(spills) == {os.path.realpath("out")}
    assert os.listdir("out") == ["b.h5"]
    with h5py.File("out/b.h5") as file:
        assert file["values"].chunks is None


@slow_property(10)
@given(rng=rngs)
def test_rows_become_columns(tiny_blocks, monkeypatch, rng):
    """Few enough columns for the way without sorting, of which one may be very long."""
    A = random_csr(300, 5, rng.choice([0.3, 1]), rng.choice(["i1", "c16"]), rng.integers(99))
    A = scipy.sparse.hstack([A, np.ones((300, 1), A.dtype), 0 * A], format="csr")
    A.eliminate_zeros()
    bsp.save("a.h5", A, format=rng.choice(["CSR", "COO", "DCSR"]), index_dtype="smallest")
    options = {"format": rng.choice(["CSC", "COOC", "DCSC", "DMATC"]), "index_dtype": "int64"}
    memory, threads = 500 * (4 + A.dtype.itemsize), int(rng.integers(1, 3))
    with monkeypatch.context() as patch:
        patch.setattr(spilling.DiskSorter, "add", None)
        bsp.convert("a.h5", "b.h5", memory=memory, threads=threads, **options)
    bsp.save("whole.h5", A, **options)
    assert_same_files("b.h5", "whole.h5")


def test_every_container_and_a_named_scratch_folder(spills, path):
    bsp.save(path, A := random_csr(density=0.5))
    os.mkdir("scratch")
    with bsp.open(path) as file:
        bsp.save("b" + path, file["/"].T, format="CSR", memory="2 kB", scratch="scratch")
    assert_same(bsp.load("b" + path), A.T)
    assert (set(spills), os.listdir("scratch")) == ({os.path.abspath("scratch")}, [])


def test_an_array_in_memory_spills_only_if_asked_to(spills):
    bsp.save("whole.h5", A := random_csr(density=0.5), format="CSC")
    assert not spills
    bsp.save("sorted.h5", A, format="CSC", memory=2000)
    assert spills
    assert_same_files("sorted.h5", "whole.h5")


@pytest.mark.parametrize("target", ["b.h5ad", "b.mtx", "b.tns", "b.csv", "b.libsvm", "b.10x"])
@pytest.mark.parametrize("scratch", [None, "."])
def test_other_formats_are_sorted_on_disk_too(spills, target, scratch):
    bsp.save("a.h5", A := random_csr(density=0.5, dtype="int64"))
    bsp.convert("a.h5", target, format="CSR", transpose=True, memory=2000, scratch=scratch)
    assert spills
    assert_same(bsp.load(target, dtype="int64"), A.T)
    assert sorted(os.listdir()) == ["a.h5", target]


@pytest.mark.parametrize(
    ("target", "options"), [("b.npz", {}), ("b.mat", {}), ("b.h5", {"structure": "auto"})]
)
def test_what_takes_the_whole_tensor_is_refused(tiny_blocks, target, options):
    bsp.save("a.h5", random_csr())
    with pytest.raises(bsp.LimitError, match="too large for memory=300"):
        bsp.convert("a.h5", target, memory=LITTLE, **options)
    assert os.listdir() == ["a.h5"]


@pytest.mark.parametrize("source", ["a.h5", "a.mtx"])
@pytest.mark.parametrize("structure", ["symmetric", "skew_symmetric"])
@pytest.mark.parametrize("keep", ["keep", "general"])
@pytest.mark.parametrize("target", ["b.h5", "b.mtx"])
def test_a_structure(tiny_blocks, source, structure, keep, target):
    A = random_csr(20, 20)
    bsp.save(source, A := A + (A.T if structure == "symmetric" else -A.T), structure=structure)
    bsp.convert(source, target, format="CSC", structure=keep, transpose=True, memory=LITTLE)
    assert str(bsp.info(target).structure).startswith(structure) == (keep == "keep")
    assert_same(bsp.load(target), A.T)


@pytest.mark.parametrize("repeats", [0, 2])
def test_a_pattern_stays_iso_unless_repeats_are_summed(tiny_blocks, path, repeats):
    pairs = [(n % 9, n // 9) for n in range(60)] + [(8, 5)] * repeats
    lines = "".join(f"{i + 1} {j + 1}\n" for i, j in pairs)
    banner = "%%MatrixMarket matrix coordinate pattern general"
    Path("a.mtx").write_text(f"{banner}\n9 7 {len(pairs)}\n{lines}")
    bsp.convert("a.mtx", path, memory=LITTLE)
    assert (bsp.info(path).iso, bsp.info(path).count, bsp.validate(path)) == (not repeats, 60, [])
    assert_same(bsp.load(path), scipy.sparse.coo_array((np.ones(len(pairs)), np.transpose(pairs))))


def test_iso_is_verified(tiny_blocks):
    bsp.save("a.h5", A := 3 * random_csr().sign())
    bsp.convert("a.h5", "b.h5", iso=True, memory=LITTLE)
    assert bsp.info("b.h5").iso
    assert_same(bsp.load("b.h5"), A)
    A.data[-1] = 4
    with pytest.raises(bsp.ConversionError, match=r"there are 3.0 and 4.0"):
        bsp.save("b.h5", A, iso=True, memory=LITTLE)


def test_a_repeat_in_a_binsparse_file_is_refused(tiny_blocks):
    rows, columns = np.divmod(np.append(np.random.default_rng(0).permutation(99), 13), 10)
    arrays = {
        "pointers_to_1": None,
        "indices_0": rows,
        "indices_1": columns,
        "values": np.ones(100),
    }
    write_raw(arrays=arrays, format="COOR", shape=[10, 10], number_of_stored_values=100)
    with pytest.raises(bsp.FormatError, match=r"raw\.h5: .*duplicate entry"):
        bsp.convert("raw.h5", "b.h5", format="CSC", memory=LITTLE)


@pytest.mark.parametrize("format", ["CSR", "CSC"])
@pytest.mark.parametrize("is_joined", [False, True])
@pytest.mark.parametrize("memory", [LITTLE, 4000])
def test_damage_does_not_get_a_new_checksum(tiny_blocks, format, is_joined, memory):
    A = random_csr(100, 4, 0.5)
    A.data[50] = 1234.5
    bsp.save("a.h5", A)
    flip_in("a.h5", np.float64(1234.5).tobytes())
    with bsp.open("a.h5") as file:
        lazy = bsp.concat([A, "a.h5"]) if is_joined else file["/"]
        with pytest.raises(bsp.FormatError, match=r"^a\.h5: array 'values' fails its checksum"):
            bsp.save("b.h5", lazy, format=format, memory=memory)
    assert os.listdir() == ["a.h5"]


@slow_property(30)
@given(rng=rngs)
def test_added_entries_give_the_file_that_a_save_does(tiny_blocks, rng):
    shape = tuple(rng.choice([1, 3, 6, 40], rng.integers(1, 4)).tolist())
    custom = Case(*random_levels(rng, len(shape)), None, None, None, False, "").custom
    count = int(rng.choice([0, 1, 30, 200]))
    coords = np.array([rng.integers(0, rng.integers(1, size + 1), count) for size in shape])
    values, options = rng.integers(-5, 5, count), {"format": custom, "index_dtype": "int32"}
    if np.prod(shape) > 2000:
        options["format"] = rng.choice(["COO", "CSF"])
    memory = int(rng.choice([200, 2000, 10**6]))
    with bsp.writer("added.h5", shape=shape, dtype="int64", memory=memory, **options) as out:
        if not count:
            out.add(coords, values)
        for part in np.array_split(np.arange(count), rng.integers(1, 6)):
            given_arrays = coords[:, part], values[part]
            out.add(*given_arrays)
            for array in given_arrays:
                array[...] = 0
    bsp.save("whole.h5", scipy.sparse.coo_array((values, tuple(coords)), shape), **options)
    assert_same_files("added.h5", "whole.h5")


def test_adding_to_an_open_axis_and_past_32_bits(tiny_blocks, monkeypatch, path):
    monkeypatch.setattr(types, "INT32_MAX", 50)
    A = random_csr(80, 10, 0.5)
    coords, values = bsp.Tensor.from_array(A).entries()
    with bsp.writer(path, shape=(None, 10), dtype="f8", memory=2000) as out:
        for part in np.array_split(np.arange(A.nnz), 9) * 2:
            out.add(coords[:, part], values[part] / 2)
    assert_same(bsp.load(path), A)
    types_found = [array.dtype for array in bsp.info(path).arrays.values()]
    assert types_found == [np.int64, np.int32, np.float64]


def test_entries_far_apart(tiny_blocks):
    coords = np.array([[2**62, 5, 2**62, 2**40] * 20, [1, 2**50, 0, 1] * 20])
    with bsp.writer("a.h5", shape=(2**62 + 1, 2**51), dtype="i8", format="DCSR", memory=200) as out:
        out.add(coords, 1)
    found, values = bsp.load("a.h5", to="tensor").entries()
    assert (found.tolist(), values.tolist()) == (coords[:, [1, 3, 2, 0]].tolist(), [20] * 4)
    with pytest.raises(bsp.LimitError, match="COO, DCSR and CSF"):
        with bsp.writer("b.h5", shape=(2**62 + 1, 2**51), dtype="i8") as out:
            out.add(coords, 1)


@pytest.mark.parametrize(
    ("coords", "values", "message"),
    [
        ([[0, 3], [0, 0]], [1, 2], r"index 3 is out of range for axis 0 of shape \(3, 4\)"),
        ([[0], [-1]], [1], "index -1 is out of range for axis 1"),
        ([[0, 0], [1, 1], [2, 2]], [1, 2, 3], r"shape \(2, n\)"),
        ([[0, 1], [1]], [1, 2], r"shape \(2, n\)"),
        ([[0.5], [1.0]], [1], "must be integers"),
        ([[0, 1], [1, 1]], [1], "2 entries need as many numbers"),
        ([[0], [1]], ["7"], "need as many numbers"),
        ([[0], [1]], [0.5], "int8 cannot hold the value 0.5"),
        (7, [1], "must be arrays"),
    ],
)
def test_refused_entries_leave_the_writer_as_it_was(coords, values, message):
    with bsp.writer("a.h5", shape=(3, 4), dtype="int8") as out:
        out.add(([2], [3]), [5])
        with pytest.raises(bsp.ConversionError, match=rf"^a\.h5: .*{message}"):
            out.add(coords, values)
        with pytest.raises(bsp.BinsparseError, match="does not mix"):
            out.append(np.ones((1, 4)))
    assert [part.tolist() for part in bsp.load("a.h5", to="tensor").entries()] == [[[2], [3]], [5]]


def test_a_sum_never_wraps_around(tiny_blocks):
    with pytest.raises(bsp.ConversionError, match="more than int8 holds"):
        with bsp.writer("a.h5", shape=(3, 4), dtype="int8", memory=100) as out:
            out.add(np.ones((2, 200), int), 1)
    assert os.listdir() == []


@pytest.mark.parametrize("memory", ["lots", "-1MB", 0, "1e3", True, float("nan")])
def test_a_bad_memory(memory):
    with pytest.raises(bsp.BinsparseError, match="memory must be a size"):
        bsp.save("a.h5", random_csr(), memory=memory)


def test_memory_stays_within_its_bound(monkeypatch):
    monkeypatch.setattr(SIZES, "block_entries", 20_000)
    monkeypatch.setattr(SIZES, "read_bytes", 1 << 18)
    bsp.save("a.h5", A := random_csr(2000, 1000, 0.9))
    bsp.convert("a.h5", "b.h5", format="CSC")
    tracemalloc.start()
    bsp.convert("a.h5", "b.h5", format="CSC", memory="4 MiB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 << 20 < A.data.nbytes / 2
    assert (bsp.load("b.h5") != A).nnz == 0


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.EIO, "I/O error")])
def test_a_failure_leaves_the_old_file_and_nothing_else(tiny_blocks, monkeypatch, failure):
    def fail(*arguments):
        raise failure

    bsp.save("a.h5", A := random_csr())
    monkeypatch.setattr(spilling, "sort_and_sum", fail)
    with pytest.raises(type(failure)):
        bsp.convert("a.h5", "a.h5", transpose=True, format="CSR", memory=LITTLE)
    assert os.listdir() == ["a.h5"]
    assert_same(bsp.load("a.h5"), A)


@needs_linux
def test_a_full_scratch_disk(tiny_blocks, monkeypatch):
    bsp.save("a.h5", A := random_csr())
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: open("/dev/full", "wb", 0))  # noqa: SIM115
    with pytest.raises(OSError, match=r"No space left.*for scratch files; scratch=") as caught:
        bsp.convert("a.h5", "a.h5", format="CSC", memory=LITTLE)
    assert (caught.value.filename, os.listdir()) == (os.getcwd(), ["a.h5"])
    assert_same(bsp.load("a.h5"), A)


@needs_posix
@pytest.mark.parametrize("scratch", [None, "scratch"])
def test_the_next_save_clears_up_after_a_killed_one(scratch):
    bsp.save("a.h5", A := random_csr(400, 400, 0.5))
    os.mkdir("scratch")
    options = {"format": "CSC", "memory": 1 << 20, "scratch": scratch}
    killed = run_python(
        "import os, binsparse as bsp; from binsparse.model import level_builder as b\n"
        "from binsparse.runtime.limits import SIZES; SIZES.block_entries = 5000\n"
        "b.LevelBuilder.finish = lambda self: os.kill(os.getpid(), 9)\n"
        f"bsp.convert('a.h5', 'b.mtx', **{options})"
    )
    assert killed.returncode == -signal.SIGKILL
    assert len([file for file in Path().rglob("*") if file.stat().st_size > 10**5]) == 2
    bsp.convert("a.h5", "b.mtx", **options)
    assert_same(bsp.load("b.mtx"), A)
    assert sorted(map(str, Path().rglob("*"))) == ["a.h5", "b.mtx", "scratch"]


@pytest.mark.parametrize(("shape", "format"), [((2000, 1000), "dense"), ((2_000_000, 9), "CSR")])
def test_a_small_source_with_a_large_result(monkeypatch, shape, format):
    monkeypatch.setattr(SIZES, "block_entries", 10_000)
    monkeypatch.setattr(SIZES, "spool_bytes", 1 << 18)
    bsp.save("a.h5", A := scipy.sparse.coo_array(([1.0, 2.0], ([5, 1999], [8, 0])), shape))
    tracemalloc.start()
    bsp.convert("a.h5", "b.h5", format=format, memory="1MiB")
    bsp.save("c.h5", A, format=format, memory="1MiB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 << 20
    assert all((bsp.load(name, format="COO") != A).nnz == 0 for name in ("b.h5", "c.h5"))


def test_a_repeat_leaves_no_dead_room():
    bsp.save("a.tns", random_csr(400, 400, 0.5))
    with open("a.tns", "a") as file:
        file.write("400 400 1\n400 400 1\n")
    bsp.convert("a.tns", "b.h5", memory="1MiB")
    assert os.path.getsize("b.h5") < 1.1 * bsp.info("b.h5").nbytes


def test_large_text_is_not_held_by_open(tiny_blocks, monkeypatch):
    monkeypatch.setattr(SIZES, "large_text_bytes", 0)
    bsp.save("a.mtx", A := random_csr())
    monkeypatch.setattr(matrix_market, "read", lambda *_: pytest.fail("parsed whole"))
    with bsp.open("a.mtx") as file:
        bsp.save("b.h5", file["/"].T, memory=LITTLE)
    assert_same(bsp.load("b.h5"), A.T)
