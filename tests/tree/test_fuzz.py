"""Mutated files give a tensor that passes the checks, or one of our own errors."""

import contextlib
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import example, given
from hypothesis import strategies as st
from support import random_case, random_csr, read_raw, rngs
from support.dialects import WRITERS

import binsparse as bsp

ODD_VALUES = [
    *(None, True, False, 0, 1, 2, -1, 3.5, 2**31, 2**40, 2**63 - 1, 2**64, "", "1", [], {}, [[]]),
    *(
        [0],
        [1, 0],
        [2, 1],
        [0, 0],
        [2**62, 2**62],
        [0, 2**62],
        {"level": 1},
        {"level_desc": "element"},
    ),
    *("CSR", "COO", "DMAT", "CVEC", "custom", "dense", "sparse", "element", "0.1", "0.1.0"),
    *(
        "int8",
        "uint64",
        "bint8",
        "iso[float64]",
        "complex[float64]",
        "symmetric_lower",
        "hermitian",
    ),
]
KEYS = [
    "fill",
    "attrs",
    "custom",
    "tensor",
    "structure",
    "transpose",
    "swizzle",
    "nnz",
    "indices_0",
]
MEMORY = {"max_bytes": 1 << 24}


def mutate_json(rng, document):
    containers, pending = [], [document]
    while pending:
        containers.append(node := pending.pop())
        pending += [
            x
            for x in (node.values() if isinstance(node, dict) else node)
            if isinstance(x, dict | list)
        ]
    node = containers[rng.integers(len(containers))]
    keys = list(node) if isinstance(node, dict) else list(range(len(node)))
    value = json.loads(json.dumps(ODD_VALUES[rng.integers(len(ODD_VALUES))]))
    if keys and rng.random() < 0.85:
        key = keys[rng.integers(len(keys))]
        node.pop(key) if rng.random() < 0.25 else node.__setitem__(key, value)
    elif isinstance(node, dict):
        node[str(rng.choice(KEYS))] = value
    else:
        node.append(value)


def mutate_array(rng, array):
    choice = rng.integers(5)
    if choice < 2 and array.size:
        array = array.copy()
        array[rng.integers(array.size)] = np.array(rng.choice([-1, 0, 1, 2, 5, 2**40])).astype(
            array.dtype
        )
        return array
    with np.errstate(all="ignore"):
        retyped = array.astype(rng.choice(["u1", "i8", "u8", "f4", "S2"]))
    return [array[1:], rng.permutation(array), np.append(array, array[:1]), array[::-1], retyped][
        choice
    ]


def exercise(path, **options):
    """Every way in. Anything but our own error fails the test."""
    Path("again.h5").unlink(missing_ok=True)
    with contextlib.suppress(bsp.BinsparseError):
        bsp.info(path, recursive=True)
    problems = bsp.validate(path) if path.endswith((".h5", ".bsp.npz")) else None
    with contextlib.suppress(bsp.BinsparseError), bsp.open(path, **MEMORY) as file:
        lazy = file[options.get("group", "/")]
        if getattr(lazy, "ndim", 0):
            lazy[1:], lazy[..., :1]
    try:
        loaded = bsp.load(path, to="tensor", **options, **MEMORY)
    except bsp.LimitError:
        return
    except bsp.BinsparseError as error:
        assert str(error).startswith(path)  # noqa: PT017
        # What `load` refuses is refused by the other ways in too.
        if problems is not None:
            assert problems
        else:
            with pytest.raises(bsp.BinsparseError):
                bsp.convert(path, "again.h5", **MEMORY)
            assert not Path("again.h5").exists()
        return
    with contextlib.suppress(bsp.LimitError, bsp.ConversionError):
        bsp.load(path, **options, **MEMORY)
        bsp.save("again.h5", loaded)
        assert [problem for problem in bsp.validate("again.h5") if "empty row" not in problem] == []
        if isinstance(loaded, bsp.Tensor):
            np.testing.assert_equal(bsp.load("again.h5", to="tensor").entries(), loaded.entries())


@given(rngs)
def test_descriptors_and_arrays(tiny_blocks, rng):
    tensor = random_case(rng).tensor()
    bsp.save(
        "a.h5", tensor, format=rng.choice(["CSR", "DCSC", "COO"]) if tensor.ndim == 2 else None
    )
    header, arrays = read_raw("a.h5")
    for _ in range(rng.integers(1, 3)):
        if rng.random() < 0.5:
            mutate_json(rng, header)
        else:
            name = rng.choice(list(arrays))
            arrays[name] = (
                mutate_array(rng, arrays[name]) if arrays[name].dtype.kind != "S" else arrays[name]
            )
    with h5py.File("a.h5", "w") as file:
        file.update(arrays)
        file.attrs["binsparse"] = json.dumps(header)
    exercise("a.h5")


@given(rngs)
def test_dialects(rng):
    WRITERS[rng.integers(len(WRITERS))][1]()
    with h5py.File("a.h5", "r+") as file:
        name = next(
            (name for name in ("binsparse", "descriptor", "metadata") if name in file), None
        )
        holder, key = (file, name) if name else (file.attrs, "binsparse")
        stored = file[name][()] if name else file.attrs[key]
        header = json.loads(stored.tobytes() if isinstance(stored, np.ndarray) else stored)
        if rng.random() < 0.3:
            victim = rng.choice([member for member in file if member != name])
            file[victim] = mutate_array(rng, file.pop(victim)[()])
        else:
            for _ in range(rng.integers(1, 3)):
                mutate_json(rng, header)
        del holder[key]
        text = json.dumps(header)
        holder[key] = np.frombuffer(text.encode(), "i1") if name == "metadata" else np.bytes_(text)
    exercise("a.h5")


@given(rngs)
def test_the_header_of_a_nested_object(rng):
    bsp.save("a.h5", {"a": [1], 2: np.float32(1), "s": np.array(["x"]), "c": 1j, "m": np.eye(2)})
    with h5py.File("a.h5", "r+") as file:
        header = json.loads(file.attrs["binsparse_tree"])
        del header["crc32"]  # Or every change would stop at the checksum.
        mutate_json(rng, header)
        file.attrs["binsparse_tree"] = json.dumps(header)
    with contextlib.suppress(bsp.BinsparseError):
        bsp.info("a.h5")
    with contextlib.suppress(bsp.BinsparseError):
        assert isinstance(bsp.load("a.h5"), dict | list)


def mutate_bytes(rng, data, alphabet):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(len(data))
        if alphabet:
            data[at : at + rng.integers(3)] = alphabet[rng.integers(len(alphabet))]
        else:
            data[at] = rng.choice([0, 1, 255, data[at] ^ 1 << rng.integers(8), rng.integers(256)])
    return data


@given(rngs, st.sampled_from(["a.mtx", "a.tns"]))
def test_text(rng, name):
    A = random_csr(4, 4, 0.4, rng.choice(["int64", "float64"]))
    structure = "auto" if rng.random() < 0.5 else None
    bsp.save(name, A + A.T, structure=structure, format=rng.choice(["COO", "DMAT"]))
    alphabet = [
        *(bytes([byte]) for byte in b"0123-+.eD \t\r\n%#\0\xff"),
        b"",
        b"9" * 19,
        b"nan",
        b"e400",
    ]
    Path(name).write_bytes(mutate_bytes(rng, Path(name).read_bytes(), alphabet))
    exercise(name)


@pytest.mark.parametrize("name", ["a.mat", "a.npz", "a.bsp.npz", "a.npy", "a.mtx.gz", "a.h5"])
@example(rng=140632)  # A member's name becomes empty.
@example(rng=100217)  # The archive's directory loses all but its first member.
@given(rng=rngs)
def test_binary_files(name, rng):
    rng = np.random.default_rng(rng)
    A, compress = random_csr(4, 4, 0.4), bool(rng.random() < 0.3)
    if name == "a.mat":
        problem = {"A": A * 1j, "name": "x", "cell": np.array([np.ones(1), "y"], object)}
        scipy.io.savemat(name, {"Problem": problem}, do_compression=compress)
    elif name == "a.npz":
        scipy.sparse.save_npz(name, A.asformat(rng.choice(["csr", "coo", "bsr", "dia"])), compress)
    else:
        bsp.save(name, A, compression="gzip" if compress and name != "a.npy" else None)
    Path(name).write_bytes(mutate_bytes(rng, Path(name).read_bytes(), None))
    exercise(name)
    if name in ("a.h5", "a.bsp.npz"):  # Checksums cover all of these.
        with contextlib.suppress(bsp.BinsparseError):
            assert (bsp.load(name) != A).nnz == 0
