"""Random stacks of levels, against dense NumPy and against the datasets that h5py sees."""

import json
import zlib

import h5py
import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    DTYPES,
    PROJECT,
    Case,
    assert_same,
    random_case,
    random_levels,
    random_values,
    read_raw,
    rngs,
    slow_property,
)

import binsparse as bsp

SCHEMA = jsonschema.Draft202012Validator(json.loads((PROJECT / "spec/schema.json").read_text()))


def on_disk(array):
    return array.view({"c": array.real.dtype, "b": "uint8"}.get(array.dtype.kind, array.dtype))


@given(rngs, st.sampled_from([None, "gzip"]), st.booleans())
def test_file_holds_what_the_specification_demands(tiny_blocks, rng, compression, mmap):
    case = random_case(rng)
    bsp.save("a.h5", case.tensor(), compression=compression)

    header, arrays = read_raw("a.h5")
    SCHEMA.validate(header)
    assert header["binsparse"]["custom"] == case.custom | {"transpose": case.order}
    assert header["binsparse"]["shape"] == list(case.dense.shape)
    assert header["binsparse"]["number_of_stored_values"] == case.pattern.sum()
    expected = case.arrays() | ({} if case.fill is None else {"fill_value": case.fill.reshape(1)})
    assert arrays.keys() == expected.keys() == header["binsparse"]["data_types"].keys()
    with h5py.File("a.h5") as file:
        for name, array in expected.items():
            assert_same(arrays[name], on_disk(array))
            assert file[name].attrs["crc32"] == zlib.crc32(array.tobytes())

    loaded = bsp.load("a.h5", to="tensor", mmap=mmap)
    assert loaded.descriptor == header["binsparse"]
    assert_same(loaded, case.dense)
    coordinates, values = loaded.entries()
    np.testing.assert_array_equal(coordinates, np.argwhere(case.pattern).T)
    assert_same(values, case.dense[case.pattern])
    assert bsp.validate("a.h5") == []


@slow_property(25)
@given(rng=rngs)
def test_every_container_keeps_the_tensor(tiny_blocks, path, rng):
    case = random_case(rng)
    tensor = case.tensor()
    compression = rng.choice([None, "gzip"]) if not path.endswith("bspnpy") else None
    bsp.save(path, tensor, compression=compression, attrs={"é": [1, None]})
    loaded = bsp.load(path, to="tensor", mmap=rng.random() < 0.5)
    assert (loaded.descriptor, loaded.attrs) == (tensor.descriptor, {"é": [1, None]})
    assert_same(loaded, case.dense)
    assert bsp.validate(path) == []


@pytest.mark.parametrize("kernels", [False, True])
@given(rng=rngs)
def test_asformat_builds_the_arrays_that_loops_do(request, kernels, rng):
    if kernels:
        request.getfixturevalue("tiny_blocks")
    case = random_case(rng)
    pattern = case.pattern
    if all(kind == "dense" for kind, _ in case.levels):
        fill = np.zeros((), case.dense.dtype) if case.fill is None else case.fill
        differs = [value.tobytes() != fill.tobytes() for value in case.dense.flat]
        pattern = np.array(differs, bool).reshape(pattern.shape)
    other = Case(*random_levels(rng, pattern.ndim), case.dense, pattern, case.fill, False, "int64")

    bsp.save("a.h5", case.tensor().asformat(other.custom), iso=False, index_dtype="int64")
    arrays = read_raw("a.h5")[1]
    for name, array in other.arrays().items():
        assert_same(arrays[name], on_disk(array))


@given(rngs)
def test_streamed_conversion_equals_the_whole_one(tiny_blocks, rng):
    case = random_case(rng)
    levels, _ = random_levels(rng, case.dense.ndim)
    custom = Case(levels, case.transpose, None, None, None, False, "").custom
    options = {"format": custom if rng.random() < 0.7 else None, "index_dtype": "smallest"}
    bsp.save("a.h5", case.tensor())
    bsp.convert("a.h5", "streamed.h5", compression=rng.choice([None, "gzip"]), **options)
    bsp.save("whole.h5", case.tensor(), **options)
    (header, arrays), (whole_header, whole_arrays) = read_raw("streamed.h5"), read_raw("whole.h5")
    assert header == whole_header
    for name, array in whole_arrays.items():
        assert_same(arrays[name], array)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_bit_pattern_survives(dtype):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 256, 4096, np.uint8).view(dtype)
    values = random_values(rng, (9,), dtype) if dtype == "bool" else values
    for compression in (None, "gzip"):
        bsp.save("a.h5", values, compression=compression)
        assert bsp.load("a.h5").tobytes() == values.tobytes()
