"""Each damaged file is refused with the file, the array and the cause."""

import gc
import json
import shutil
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import (
    RAW_MATRIX,
    assert_same,
    needs_linux,
    needs_posix,
    random_csr,
    run_python,
    write_raw,
)

import binsparse as bsp
from binsparse.runtime import limits

SQUARE = {"shape": [3, 3], "arrays": {"indices_1": [0, 2, 0, 1, 2]}}
BAD = {
    "pointers decrease from 3 to 2": {"arrays": {"pointers_to_1": [0, 3, 2, 5]}},
    "first pointer is 1": {"arrays": {"pointers_to_1": [1, 2, 2, 5]}},
    "last pointer is 9": {"arrays": {"pointers_to_1": [0, 2, 2, 9]}},
    "last pointer is 4": {"arrays": {"pointers_to_1": [0, 2, 2, 4]}},
    "'pointers_to_1': pointers decrease": {
        "arrays": {"pointers_to_1": np.uint64([0, 2**63, 2, 5])}
    },
    "'pointers_to_1' has 3 items, but 4": {"arrays": {"pointers_to_1": [0, 2, 5]}},
    "'indices_1': index -1 at position 1 is negative": {"arrays": {"indices_1": [0, -1, 0, 1, 2]}},
    "index -2 .*negative": {"shape": [3, 999], "arrays": {"indices_1": np.int8([0, -2, 0, 1, 2])}},
    "index 4 at position 4 is out of range": {"arrays": {"indices_1": [0, 3, 0, 1, 4]}},
    "index 4294967297 ": {"arrays": {"indices_1": [0, 2**32 + 1, 0, 1, 2]}},
    "'indices_1' must hold integers": {"arrays": {"indices_1": [0, 2.5, 0, 1, 2]}},
    "'indices_1' holds float64": {
        "arrays": {"indices_1": [0, 2.5, 0, 1, 2]},
        "types": {"indices_1": "int64"},
    },
    "'indices_1': duplicate .* 2 and 4": {"arrays": {"indices_1": [0, 3, 1, 0, 1]}},
    "'indices_1': duplicate .* 0 and 1": {"arrays": {"indices_1": [3, 3, 0, 1, 2]}},
    "'indices_0': duplicate": {"format": "DCSR", "arrays": {"indices_0": [1, 1, 2]}},
    "'indices_1' has 4 items": {"arrays": {"indices_1": [0, 3, 0, 1]}},
    "'indices_1' has shape": {"arrays": {"indices_1": [[0, 3, 0, 1, 2]]}},
    "'values' has 5 values, but number_of_stored_values is 6": {"number_of_stored_values": 6},
    "'values' is iso": {"types": {"values": "iso[float64]"}},
    "'values' holds float64, but data_types says float32": {"types": {"values": "float32"}},
    "'values' is complex, but has an odd": {"types": {"values": "complex[float64]"}},
    "'values' has the unknown type": {"types": {"values": "complex[iso[float64]]"}},
    "'values' is missing$": {"arrays": {"values": None}, "types": {"values": "float64"}},
    "'values' is missing from data_types": {"arrays": {"values": None}},
    "'fill_value' is missing": {"fill": True},
    "'fill_value' has 2 values": {"fill": True, "arrays": {"fill_value": [0.0, 0.0]}},
    r"\(0, 2\) is in the wrong triangle": SQUARE | {"structure": "symmetric_lower"},
    "unknown structure 'banded'": SQUARE | {"structure": "banded"},
    "needs complex": SQUARE | {"structure": "hermitian_lower"},
    "needs a square": {"structure": "symmetric_lower"},
    "unknown format 'ELL'": {"format": "ELL"},
    "'custom' must be an object": {"format": "custom"},
    "contradicts": {"custom": {"level": {"level_desc": "element"}}},
    "version 1.0.0 is newer": {"version": "1.0.0"},
    "does not know.*'sorted'": {"version": "0.2.0", "sorted": False},
    "no 'version'": {"version": None},
    "no 'shape'": {"shape": None},
    "shape must be": {"shape": [3, -4]},
    "shape must be a list": {"shape": [3, True]},
    "has 2 axes": {"shape": [3, 4, 1]},
}


@pytest.mark.parametrize("tiny", [False, True])
@pytest.mark.parametrize("message", BAD)
def test_contradiction(request, message, tiny, monkeypatch):
    if tiny:
        request.getfixturevalue("tiny_blocks")
    write_raw(**BAD[message])
    for options in ({}, {"mmap": True}, {"to": "tensor"}, {"index_dtype": "int32"}):
        with pytest.raises(bsp.FormatError, match=rf"^raw\.h5: .*{message}"):
            bsp.load("raw.h5", **options)
    with pytest.raises(bsp.FormatError, match=r"^raw\.h5: "), bsp.open("raw.h5") as file:
        file["/"][:]
    for target in ("out.h5", "out.mtx"):
        with pytest.raises(bsp.FormatError, match=r"^raw\.h5: "):
            bsp.convert("raw.h5", target)
        assert not Path(target).exists()
    assert bsp.validate("raw.h5")


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("message", BAD)
def test_a_failed_load_lets_go_of_its_arrays_and_the_file_at_once(tiny_blocks, message, threads):
    write_raw(**BAD[message])
    gc.disable()
    try:
        with pytest.raises(bsp.FormatError):
            bsp.load("raw.h5", mmap=True, threads=threads)
        with h5py.File("raw.h5", "r+") as file:  # A mapping would keep HDF5's lock.
            assert file.mode == "r+"
    finally:
        gc.enable()


@pytest.mark.parametrize("format", ["CSR", "COO"])
def test_disorder_is_found_at_every_position(tiny_blocks, format):
    A = random_csr(8, 9, 0.6)
    rows = A.tocoo().row
    layout = {"pointers_to_1": A.indptr}
    layout = layout if format == "CSR" else {"pointers_to_1": None, "indices_0": rows}
    header = {"format": format, "shape": [8, 9], "number_of_stored_values": A.nnz}
    for position in np.flatnonzero(np.diff(rows) == 0):
        order = np.arange(A.nnz)
        order[[position, position + 1]] = position + 1, position
        write_raw(
            arrays=layout | {"indices_1": A.indices[order], "values": A.data[order]}, **header
        )
        assert_same(bsp.load("raw.h5").data, A.data)
        order[position] = position
        write_raw(arrays=layout | {"indices_1": A.indices[order], "values": A.data}, **header)
        with pytest.raises(bsp.FormatError, match="duplicate"):
            bsp.load("raw.h5")


def test_validate_lists_every_problem():
    write_raw(arrays={"pointers_to_1": [1, 2, 2, 5], "indices_1": [0, 9, 0, 1, 2]}, extra=1)
    first, second, third = bsp.validate("raw.h5")
    assert first == "raw.h5: users' keys are inside the descriptor: 'extra'"
    assert "first pointer" in second
    assert "index 9" in third
    write_raw(types={"indices_1": "int8", "values": "float32"})
    assert len(bsp.validate("raw.h5")) == 2


@pytest.mark.parametrize(
    ("changes", "problem", "expected"),
    [
        ({"arrays": {"indices_1": [3, 0, 0, 1, 2], "values": [2.0, 1, 3, 4, 5]}}, "sorted", None),
        ({"format": "DCSR", "arrays": {"indices_0": [0, 1, 2]}}, "empty row", None),
        ({"version": "0.3.0"}, "version", None),
        ({"wrapper": {"x": float("nan")}}, "NaN", None),
        ({"structure": "general"}, "structure", None),
        ({"fill": True, "arrays": {"fill_value": np.float32([0])}}, "fill_value", None),
        (
            {"arrays": {"values": np.uint8([1, 2, 3, 4, 5])}, "types": {"values": "bint8"}},
            "other than 0 and 1",
            RAW_MATRIX != 0,
        ),
    ],
)
def test_what_load_forgives_validate_lists(changes, problem, expected):
    write_raw(**changes)
    assert_same(bsp.load("raw.h5"), RAW_MATRIX if expected is None else expected)
    (found,) = bsp.validate("raw.h5")
    assert problem in found
    bsp.convert("raw.h5", "again.h5", format="CSR")
    assert bsp.validate("again.h5") == []


def files_of(path):
    return (
        [Path(path)] if Path(path).is_file() else [f for f in Path(path).rglob("*") if f.is_file()]
    )


def test_truncation_anywhere(path):
    A = random_csr()
    bsp.save(path, A)
    for file in files_of(path):
        whole = file.read_bytes()
        for size in np.linspace(0, len(whole) - 1, 40 if Path(path).is_file() else 4, dtype=int):
            file.write_bytes(whole[:size])
            with pytest.raises(bsp.FormatError, match=f"^{path}"):
                bsp.load(path)
        file.write_bytes(whole)


def test_a_flipped_bit_in_an_array(tiny_blocks, path):
    if path.endswith(".bspnpy"):
        pytest.skip("this container has no checksums")
    A = random_csr(density=1)
    bsp.save(path, A)
    file, whole = next(
        (f, data) for f in files_of(path) if A.data[:9].tobytes() in (data := f.read_bytes())
    )
    damaged = bytearray(whole)
    damaged[whole.index(A.data[:9].tobytes()) + 8] ^= 1
    file.write_bytes(damaged)
    for action in (bsp.load, lambda p: bsp.load(p, mmap=True), lambda p: bsp.convert(p, "b.h5")):
        with pytest.raises(bsp.FormatError, match=rf"^{path}: array 'values'.*checksum"):
            action(path)
    assert "checksum" in bsp.validate(path)[0]
    if not path.endswith(".zarr"):
        assert bsp.load(path, check="structure").data[1] != A.data[1]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", ["indices_0", "indices_1", "indices_2"])
@pytest.mark.parametrize("iso", [False, True])
def test_indices_read_beside_the_next_array_are_still_checked(tiny_blocks, iso, name, threads):
    cube = np.zeros((21, 5, 5))
    cube[:-1, :-1, :-1] = 1
    bsp.save("a.h5", cube, format="CSF", iso=iso)
    for last, cause in ((99, "out of range"), (20 if name == "indices_0" else 4, "checksum")):
        with h5py.File("a.h5", "r+") as file:
            file[name][-1] = last
        for mmap in (False, True):
            with pytest.raises(bsp.FormatError, match=f"'{name}'.*{cause}"):
                bsp.load("a.h5", mmap=mmap, threads=threads, check=last != 99 or "structure")


def test_a_flipped_bit_in_a_compressed_chunk():
    bsp.save("a.h5", random_csr(), compression="gzip")
    with h5py.File("a.h5") as file:
        chunk = file["values"].id.get_chunk_info(0)
    damaged = bytearray(Path("a.h5").read_bytes())
    damaged[chunk.byte_offset + chunk.size // 2] ^= 4
    Path("a.h5").write_bytes(damaged)
    with pytest.raises(bsp.BinsparseError, match=r"a\.h5: array 'values'"):
        bsp.load("a.h5")
    with pytest.raises(bsp.BinsparseError, match=r"a\.h5: array 'values': the chunk"):
        bsp.load("a.h5", check="structure")


def test_an_edit_in_place_names_the_way_out():
    bsp.save("a.h5", np.ones(3))
    with h5py.File("a.h5", "r+") as file:
        file["values"][0] = 2
    with pytest.raises(bsp.FormatError, match='check="structure"'):
        bsp.load("a.h5")


def test_a_lost_zarr_chunk():
    pytest.importorskip("zarr")
    bsp.save("a.zarr", random_csr())
    shutil.rmtree("a.zarr/values/c")
    with pytest.raises(bsp.FormatError, match="'values' fails its checksum"):
        bsp.load("a.zarr")


@pytest.mark.parametrize("name", ["a.bsp.h5", "a.mtx", "a.npz", "a.tns.gz"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        (b"", "empty"),
    ],
)
def test_a_failed_download(name, content, cause):
    Path(name).write_bytes(content)
    with pytest.raises(bsp.FormatError, match=f"^{name}: .*{cause}"):
        bsp.load(name)


def test_missing_and_unknown_files():
    with pytest.raises(FileNotFoundError, match=r"nowhere\.h5"):
        bsp.load("nowhere.h5")
    Path("a.h5").write_text("hello")
    with pytest.raises(bsp.FormatError, match="not a kind of file"):
        bsp.load("a.h5")
    with h5py.File(write_raw(), "r+") as file:
        del file.attrs["binsparse"]
    with pytest.raises(bsp.FormatError, match="no descriptor"):
        bsp.load("raw.h5")


@pytest.mark.parametrize("kind", ["external link", "soft link", "external storage", "virtual"])
def test_other_files_are_never_followed(kind):
    write_raw("other.h5")
    np.ones(5).tofile("other.bin")
    with h5py.File(write_raw(), "r+") as file:
        del file["values"]
        if kind == "external link":
            file["values"] = h5py.ExternalLink("other.h5", "values")
        elif kind == "soft link":
            file["door"] = h5py.ExternalLink("other.h5", "/")
            file["values"] = h5py.SoftLink("/door/values")
        elif kind == "external storage":
            file.create_dataset("values", (5,), "f8", external=[("other.bin", 0, 40)])
        else:
            layout = h5py.VirtualLayout((5,), "f8")
            layout[:] = h5py.VirtualSource("other.h5", "values", (5,))
            file.create_virtual_dataset("values", layout)
    with pytest.raises(bsp.FormatError, match=r"'values'.*never followed"):
        bsp.load("raw.h5")


def test_link_cycles():
    with h5py.File("a.h5", "w") as file:
        file["g/x"] = [1]
        file["g/up"] = file["/"]
        file["loop"] = h5py.SoftLink("/loop")
        file["alias"] = h5py.SoftLink("g/x")
    alias, group, loop = bsp.info("a.h5", recursive=True).members
    assert (alias.kind, group.members[0].kind, loop.kind) == ("dataset", "link", "unreadable")
    with pytest.raises(bsp.FormatError, match="links back"):
        bsp.load("a.h5")


def test_a_missing_filter_names_hdf5plugin():
    with h5py.File(write_raw(), "r+") as file:
        del file["values"]
        options = {"chunks": (5,), "compression": 32123, "allow_unknown_filter": True}
        file.create_dataset("values", (5,), "f8", **options).id.write_direct_chunk((0,), b"xx")
    with pytest.raises(bsp.FormatError, match=r"'values' needs HDF5 filter 32123.*hdf5plugin"):
        bsp.load("raw.h5")


def test_hdf5plugin_is_used_when_it_is_there():
    plugin = pytest.importorskip("hdf5plugin")
    write_raw(dataset_options=dict(plugin.Zstd()))
    result = run_python("import binsparse; print(binsparse.load('raw.h5').sum())")
    assert result.stdout == "15.0\n", result.stderr


def test_nothing_is_unpickled():
    np.savez("a.npz", x=np.array([{}], object))
    with pytest.raises(bsp.FormatError, match="pickled"):
        bsp.load("a.npz")
    pytest.importorskip("zarr")
    Path("a.zarr/x").mkdir(parents=True)
    Path("a.zarr/.zgroup").write_text('{"zarr_format": 2}')
    array = {"zarr_format": 2, "shape": [1], "chunks": [1], "dtype": "<f8", "order": "C"}
    array |= {"fill_value": 0, "filters": None, "compressor": {"id": "pickle"}}
    Path("a.zarr/x/.zarray").write_text(json.dumps(array))
    with pytest.raises(bsp.FormatError, match="pickle"):
        bsp.load("a.zarr")


def test_names_in_a_file_never_become_paths(tmp_path):
    Path("inner").mkdir()
    np.save("secret.npy", np.ones(1))
    with zipfile.ZipFile("inner/a.bsp.npz", "w") as archive:
        archive.write("secret.npy", "../../escaped.npy")
    bsp.save("inner/a.bsp.npz", np.ones(1), group="x")
    bsp.save("inner/a.bspnpy", {"..": 1, "../up": np.ones(1)})
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["inner", "secret.npy"]
    header = Path("inner/a.bspnpy/binsparse_tree.json")
    tree = json.loads(header.read_text()) | {"items": [["x", {"member": "../../secret"}]]}
    header.write_text(json.dumps(tree))
    with pytest.raises(bsp.FormatError, match="cannot name a member"):
        bsp.load("inner/a.bspnpy")


@needs_posix
def test_a_cycle_of_folders():
    bsp.save("a.bspnpy", {"x": 1})
    Path("a.bspnpy/loop").symlink_to(".")
    assert bsp.info("a.bspnpy", recursive=True).members[1].kind == "link"


def write_bombs():
    """Small files that claim a great deal, each with the arguments of its load."""
    dense = {"pointers_to_1": None, "indices_1": None, "values": [1.0]}
    iso = {"format": "DVEC", "types": {"values": "iso[float64]"}, "arrays": dense}
    yield write_raw("iso.h5", shape=[2**50], number_of_stored_values=2**50, **iso), {}
    yield write_raw("rank.h5", shape=[1] * 33), {}
    yield write_raw("axis.h5", shape=[3, 2**70]), {}
    yield write_raw("densify.h5", shape=[3, 2**50]), {"to": "numpy"}
    yield write_raw("pointers.h5", shape=[3, 2**50]), {"format": "CSC"}
    yield write_raw("small.h5"), {"max_bytes": 50}
    for name, text in [("deep", "[" * 10**6), ("nested", "[" * 70 + "]" * 70)]:
        with h5py.File(write_raw(f"{name}.h5"), "r+") as file:
            file.attrs["binsparse"] = f'{{"x": {text}}}'
        yield f"{name}.h5", {}
    Path("long.bspnpy").mkdir()
    with open("long.bspnpy/binsparse.json", "wb") as file:
        file.truncate(65 << 20)
    yield "long.bspnpy", {}
    with h5py.File("count.h5", "w") as file:
        file.create_dataset("x", (2**50,), "f8", chunks=(1024,))
    yield "count.h5", {}
    with h5py.File("chunk.h5", "w") as file:
        dataset = file.create_dataset("x", (8,), "f8", chunks=(8,), compression="gzip")
        dataset.id.write_direct_chunk((0,), zlib.compress(bytes(50 << 20)))
    yield "chunk.h5", {}
    with h5py.File("groups.h5", "w") as file:
        file.create_group("/".join("g" * 70))
    yield "groups.h5", {}
    banner = "%%MatrixMarket matrix coordinate real general\n1 1 1\n"
    Path("line.mtx").write_text(banner + "1" * (3 << 20))
    yield "line.mtx", {}
    Path("rank.tns").write_text("1 " * 40)
    yield "rank.tns", {}


@needs_linux
def test_limits_are_quick_under_a_cap_on_memory_and_time():
    script = """
import json, resource, sys, binsparse, scipy.sparse, h5py
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for name, options in json.loads(sys.argv[1]):
    try:
        binsparse.load(name, threads=2, **options)
    except binsparse.LimitError as error:
        assert str(error).startswith(name) and error.__cause__ is None, error
    else:
        sys.exit(f"{name} was loaded")
"""
    result = run_python(script, json.dumps(list(write_bombs())))
    assert result.returncode == 0, result.stderr


def test_max_bytes_covers_a_whole_nested_object():
    bsp.save("a.h5", [np.ones(100)] * 5)
    with pytest.raises(bsp.LimitError, match=r"slices.*mmap"):
        bsp.load("a.h5", max_bytes=2000)
    assert len(bsp.load("a.h5", max_bytes=4000)) == 5


@needs_posix
@pytest.mark.parametrize(
    ("line", "limited"),
    [
        ("0::/job/step", "job/memory.max"),
        ("0::/seen/from/the/host", "memory.max"),
        ("4:memory:/job", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_the_default_limit_is_the_control_groups(monkeypatch, line, limited):
    bsp.save("a.h5", np.ones(1000))
    for name, text in {
        "list": f"5:cpu:/\n{line}\n",
        "job/step/memory.max": "max",
        limited: "5000",
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(limits, "CGROUP_LIST", "list")
    monkeypatch.setattr(limits, "CGROUP_ROOT", ".")
    limits.machine_memory.cache_clear()
    try:
        with pytest.raises(bsp.LimitError, match=r"max_bytes \(5,000\)"):
            bsp.load("a.h5")
    finally:
        limits.machine_memory.cache_clear()
