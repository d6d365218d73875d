"""Small files built by hand, and oracles that share no code with the library."""

import itertools
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from hypothesis import settings
from hypothesis import strategies as st

import binsparse as bsp

PROJECT = Path(__file__).parents[2]
SHARED = PROJECT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="no ../shared folder")
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX system")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
IS_LONG_RUN = bool(os.environ.get("BINSPARSE_EXAMPLES"))

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [*INTEGERS, "float32", "float64", "bool", "complex64", "complex128"]
MATRIX_FORMATS = ["CSR", "CSC", "DCSR", "DCSC", "COO", "COOR", "COOC", "DMAT", "DMATR", "DMATC"]


def random_csr(rows=30, columns=20, density=0.2, dtype="float64", seed=0):
    rng = np.random.default_rng(seed)
    dense = rng.integers(1, 100, (rows, columns)) * (rng.random((rows, columns)) < density)
    return scipy.sparse.csr_array(dense.astype(dtype))


def dense(array):
    if isinstance(array, bsp.Tensor):
        return array.to("numpy")
    return array.toarray() if scipy.sparse.issparse(array) else np.asarray(array)


def assert_same(got, expected):
    """The same shape, type and bits."""
    got, expected = dense(got), dense(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(got, expected)
    assert got.tobytes() == expected.tobytes()


def assert_identical(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert [(type(key), key) for key in got] == [(type(key), key) for key in expected]
        assert_identical(list(got.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        assert len(got) == len(expected)
        for pair in zip(got, expected, strict=True):
            assert_identical(*pair)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(got, expected, strict=True)
    elif scipy.sparse.issparse(expected):
        assert_same(got, expected)
    else:
        assert repr(got) == repr(expected)


def write_raw(path="raw.h5", *, arrays=None, wrapper=None, dataset_options=None, **changes):
    """The CSR matrix `RAW_MATRIX` written with plain h5py. A change to None removes the item."""
    arrays = {
        "pointers_to_1": np.array([0, 2, 2, 5]),
        "indices_1": np.array([0, 3, 0, 1, 2]),
        "values": np.array([1.0, 2.0, 3.0, 4.0, 5.0]),
    } | (arrays or {})
    arrays = {name: np.asarray(array) for name, array in arrays.items() if array is not None}
    descriptor = {
        "version": "0.1.0",
        "format": "CSR",
        "shape": [3, 4],
        "number_of_stored_values": 5,
        "data_types": {name: array.dtype.name for name, array in arrays.items()}
        | changes.pop("types", {}),
    } | changes
    descriptor = {key: value for key, value in descriptor.items() if value is not None}
    with h5py.File(path, "w") as file:
        file.attrs["binsparse"] = json.dumps({"binsparse": descriptor} | (wrapper or {}))
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **(dataset_options or {}))
    return path


RAW_MATRIX = np.array([[1.0, 0, 0, 2], [0, 0, 0, 0], [3, 4, 5, 0]])


def read_raw(path, group="/"):
    """The header and datasets as plain h5py sees them, without the tables of checksums."""
    with h5py.File(path) as file:
        members = file[group].items()
        arrays = {name: item[()] for name, item in members if isinstance(item, h5py.Dataset)}
        arrays = {name: array for name, array in arrays.items() if not name.endswith("_crc32")}
        return json.loads(file[group].attrs["binsparse"]), arrays


def flip_in(path, content, bit=1):
    """Flip a bit in the last of these bytes, wherever in the file or folder they are."""
    files = [Path(path)] if Path(path).is_file() else Path(path).rglob("*")
    (file,) = [file for file in files if file.is_file() and content in file.read_bytes()]
    data = bytearray(file.read_bytes())
    data[data.index(content) + len(content) - 1] ^= bit
    file.write_bytes(data)


def run_python(code, *arguments, **options):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=120, env=environment, **options
    )


@dataclass
class Case:
    """A tensor and a layout, with the arrays that the specification demands, found by loops."""

    levels: list
    transpose: list | None
    dense: np.ndarray
    pattern: np.ndarray
    fill: np.ndarray | None
    iso: bool
    index_dtype: str

    @property
    def order(self):
        return list(range(self.pattern.ndim)) if self.transpose is None else self.transpose

    @property
    def custom(self):
        level = {"level_desc": "element"}
        for kind, rank in reversed(self.levels):
            level = {"level_desc": kind, "rank": rank, "level": level}
        return {"level": level} | ({} if self.transpose is None else {"transpose": self.transpose})

    def walk(self):
        """The index arrays, and the stored coordinates of each value."""
        pattern = self.pattern.transpose(self.order)
        arrays, prefixes, depth = {}, [()], 0
        for kind, rank in self.levels:
            own = list(itertools.product(*map(range, pattern.shape[depth : depth + rank])))
            children = [
                [
                    prefix + index
                    for index in own
                    if kind == "dense" or pattern[prefix + index].any()
                ]
                for prefix in prefixes
            ]
            prefixes = [child for group in children for child in group]
            if kind == "sparse" and depth:
                arrays[f"pointers_to_{depth}"] = np.cumsum([0, *map(len, children)])
            for axis in range(depth, depth + rank) if kind == "sparse" else ():
                arrays[f"indices_{axis}"] = [prefix[axis] for prefix in prefixes]
            depth += rank
        return {name: np.array(a, self.index_dtype) for name, a in arrays.items()}, prefixes

    def arrays(self):
        arrays, prefixes = self.walk()
        stored = self.dense.transpose(self.order)
        values = np.array([stored[prefix] for prefix in prefixes], self.dense.dtype)
        return arrays | {"values": values[:1] if self.iso else values}

    def tensor(self):
        arrays, shape = self.arrays(), self.dense.transpose(self.order).shape
        level = bsp.Element(arrays["values"], count=self.pattern.sum() if self.iso else None)
        depth = len(shape)
        for kind, rank in reversed(self.levels):
            depth -= rank
            extents, pointers = shape[depth : depth + rank], arrays.get(f"pointers_to_{depth}")
            indices = [arrays.get(f"indices_{depth + k}") for k in range(rank)]
            if kind == "dense":
                level = bsp.Dense(level, extents)
            elif rank == 1:
                level = bsp.SparseList(level, extents[0], indices[0], pointers)
            else:
                level = bsp.SparseCOO(level, extents, indices, pointers)
        tensor = bsp.Tensor(level, transpose=self.transpose, fill_value=self.fill)
        return tensor.asformat(self.custom)


def random_levels(rng, ndim):
    levels = []
    while (left := ndim - sum(rank for _, rank in levels)) > 0:
        rank = 1 if rng.random() < 0.6 else int(rng.integers(1, left + 1))
        levels.append(("sparse" if rng.random() < 0.6 else "dense", rank))
    return levels, rng.permutation(ndim).tolist() if rng.random() < 0.6 else None


def random_values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.7)
    if dtype.kind in "iu":
        return np.asarray(
            rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
        )
    if dtype.kind == "c":
        parts = random_values(rng, (*shape, 2), f"f{dtype.itemsize // 2}")
        return parts.view(dtype).reshape(shape)
    special = [0.0, -0.0, np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max]
    return np.asarray(rng.choice([*special, *rng.normal(size=20)], shape), dtype)


def random_case(rng, ndim=None, layout=None, dtype=None, zero_fill=False, index_dtype=None):
    ndim = int(rng.choice([0, 1, 2, 2, 2, 3, 3, 4])) if ndim is None else ndim
    shape = tuple(
        rng.choice([0, 1, 2, 3, 4, 5], ndim, p=[0.05, 0.1, 0.15, 0.2, 0.25, 0.25]).tolist()
    )
    shape = tuple(min(extent, 3) for extent in shape) if ndim > 4 else shape
    dtype = dtype or rng.choice(DTYPES)
    levels, transpose = layout or random_levels(rng, ndim)
    fill = None if zero_fill or rng.random() < 0.5 else random_values(rng, (), dtype)
    pattern = np.asarray(rng.random(shape) < rng.choice([0, 0.1, 0.4, 0.4, 1]))
    index_dtype = index_dtype or rng.choice(INTEGERS[1:4] + INTEGERS[5:])
    case = Case(levels, transpose, None, pattern, fill, False, index_dtype)
    # A dense level stores everything below a stored parent.
    for prefix in case.walk()[1]:
        pattern.transpose(case.order)[prefix] = True
    case.iso = bool(pattern.any() and rng.random() < 0.2)
    values = random_values(rng, () if case.iso else shape, dtype)
    case.dense = np.where(pattern, values, np.zeros((), dtype) if fill is None else fill)
    return case


def slow_property(examples):
    """Fewer examples than usual, except in a long run."""
    return settings() if IS_LONG_RUN else settings(max_examples=examples)


rngs = st.integers(0, 2**32).map(np.random.default_rng)
