"""Files from other tools, which are kept outside the project."""

import json
import re

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from support import SHARED, assert_same, needs_shared

import binsparse as bsp

pytestmark = needs_shared
DIALECTS = {
    "c-2024-early": ["c-2024-early"],
    "finch-2023": ["finch-2023"],
    "older": ["finch-2023", "finch-0.6", "finch"],
}


def records(name):
    path = SHARED / name / "expected.json"
    found = json.loads(path.read_text()) if path.exists() else []
    return [{"file": key} | found[key] for key in found] if isinstance(found, dict) else found


def number(value):
    return (
        complex(*value)
        if isinstance(value, list)
        else float(value)
        if isinstance(value, str)
        else value
    )


def assert_entries(tensor, expected):
    coordinates, values = tensor.entries()
    assert list(tensor.shape) == expected["shape"]
    assert coordinates.T.tolist() == [entry[:-1] for entry in expected["entries"]]
    wanted = [number(entry[-1]) for entry in expected["entries"]]
    np.testing.assert_equal(values.tolist(), np.array(wanted, tensor.dtype).tolist())


@pytest.mark.parametrize(
    "record",
    sorted(SHARED.glob("corpus/**/*.expected.json")),
    ids=lambda p: f"{p.parent.name}/{p.name}",
)
def test_corpus(record):
    expected = json.loads(record.read_text())
    file, group = record.parent / expected["file"].rpartition("/")[2], expected["group"]
    if file.suffix == ".zarr":
        pytest.importorskip("zarr")
    bsp.convert(file, "today.h5", group=group, structure="keep")
    assert bsp.validate("today.h5") == []
    for tensor in (bsp.load(file, group=group, to="tensor"), bsp.load("today.h5", to="tensor")):
        assert_entries(tensor, expected)
        assert (tensor.dtype, tensor.fill_value) == (expected["dtype"], number(expected["fill"]))
    if tensor.fill_value == 0:
        assert_same(bsp.load(file, group=group), tensor)
    if tensor.ndim:
        with bsp.open(file) as opened:
            assert_same(opened[group or "/"].read(np.s_[1:], to="numpy"), tensor.to("numpy")[1:])
    folder = record.parent.name
    assert bsp.info(file, group=group).dialect in DIALECTS.get(folder, [folder])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("c-2024_csc_blank_format.h5", "unknown format ''"),
        ("c-2024_empty_gzip.h5", "holds nothing"),
        ("cpp-2025_csc_labelled_csr.h5", "last pointer is 5, but there are 7"),
        ("cpp-2025_empty.h5", "truncated"),
    ],
)
def test_broken_corpus(name, cause):
    with pytest.raises(bsp.FormatError, match=f"{name}: .*{cause}"):
        bsp.load(SHARED / "corpus-broken" / name)
    assert bsp.validate(SHARED / "corpus-broken" / name)


@pytest.mark.parametrize("record", records("data"), ids=lambda r: f"{r['file']}:{r['variable']}")
def test_real_files(record):
    file, group = SHARED / "data" / record["file"], record["variable"]
    sources = [file, file.parent] if file.parent.name.endswith("_folder") else [file]
    bsp.convert(sources[-1], "a.h5", group=group)
    for source, name in [*((source, group) for source in sources), ("a.h5", None)]:
        tensor, found = bsp.load(source, group=name, to="tensor"), bsp.info(source, group=name)
        assert list(tensor.shape) == list(found.shape) == record["shape"]
        assert tensor.dtype == found.dtype == record["dtype"]
        coordinates, values = tensor.entries()
        values, weights = values.astype(complex), 1 + np.arange(1, tensor.ndim + 1) @ coordinates
        assert values.size == record["stored"]
        assert values.sum() == pytest.approx(complex(*record["sum"]), 1e-9, 1e-9)
        assert (values * weights).sum() == pytest.approx(complex(*record["weighted"]), 1e-9, 1e-9)


@pytest.mark.parametrize("file", sorted(SHARED.glob("data/mtx/*")), ids=lambda path: path.name)
def test_matrix_market_equals_scipy_both_ways(file):
    expected = scipy.io.mmread(file, spmatrix=False)
    bsp.convert(file, "a.bsp.h5")
    bsp.convert("a.bsp.h5", "back.mtx")
    bsp.convert(file, "direct.mtx")
    assert scipy.io.mminfo("direct.mtx") == scipy.io.mminfo(file)
    for got in (
        bsp.load("a.bsp.h5"),
        scipy.io.mmread("back.mtx", spmatrix=False),
        scipy.io.mmread("direct.mtx", spmatrix=False),
    ):
        assert_same(got, expected)
        assert got.size == expected.size


@pytest.mark.parametrize("record", records("awkward"), ids=lambda record: record["file"])
def test_awkward_text(record):
    file = SHARED / "awkward" / record["file"]
    if record["outcome"] == "reads":
        assert_entries(bsp.load(file, to="tensor"), record)
        return
    line = re.search(r"line \d+", record["cause"])
    with pytest.raises(bsp.FormatError, match=rf"{file.name}: {line[0] if line else 'line .'}:"):
        bsp.load(file)
