"""The compliance suite's contract, and a differential test against the PyPI package."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import (
    DTYPES,
    IS_LONG_RUN,
    PROJECT,
    assert_same,
    needs_posix,
    random_case,
    random_csr,
    read_raw,
)

import binsparse as bsp
from binsparse.compliance.binsparse_to_binsparse import binsparse_to_binsparse
from binsparse.compliance.binsparse_to_npy import binsparse_to_npy
from binsparse.compliance.npy_to_binsparse import npy_to_binsparse

PEER = os.environ.get("BINSPARSE_PYPI_PYTHON")
needs_peer = pytest.mark.skipif(not PEER, reason="BINSPARSE_PYPI_PYTHON is not set")
D, S = ("dense", 1), ("sparse", 1)
NAMED = {
    "DVEC": ([D], None),
    "CVEC": ([S], None),
    **dict.fromkeys(["DMAT", "DMATR"], ([D, D], None)),
    **dict.fromkeys(["COO", "COOR"], ([("sparse", 2)], None)),
    "DMATC": ([D, D], [1, 0]),
    "COOC": ([("sparse", 2)], [1, 0]),
    "CSR": ([D, S], None),
    "CSC": ([D, S], [1, 0]),
    "DCSR": ([S, S], None),
    "DCSC": ([S, S], [1, 0]),
}
LABELS = {"bool": "bint8", "complex64": "complex[float32]", "complex128": "complex[float64]"}
INPUTS = ["dense.npy", "pattern.npy", "fill.npy"]


def generate(seed, version="0.1.0"):
    """Write a case's inputs, and return the header and the arrays that the suite would expect."""
    rng = np.random.default_rng(seed)
    name = list(NAMED)[seed // 3 % 12] if seed % 3 == 0 else "custom"
    ndim = sum(rank for _, rank in NAMED[name][0]) if name in NAMED else int(rng.integers(0, 7))
    case = random_case(rng, ndim, NAMED.get(name), DTYPES[seed % 13], index_dtype="int64")
    fill = np.zeros((), case.dense.dtype) if case.fill is None else case.fill
    label = LABELS.get(fill.dtype.name, fill.dtype.name)
    arrays = case.arrays()
    types = dict.fromkeys(arrays, "int64") | {"values": f"iso[{label}]" if case.iso else label}
    header = {"version": version, "format": name, "shape": list(case.dense.shape)}
    header |= {"number_of_stored_values": int(case.pattern.sum()), "data_types": types}
    header |= {"custom": case.custom} if name == "custom" else {}
    full = header | {"fill": True, "data_types": types | {"fill_value": label}}
    Path("header.json").write_text(json.dumps(full if seed % 2 else header))
    for path, array in zip(
        INPUTS, (case.dense, np.array(case.pattern, order="F"), fill), strict=True
    ):
        np.save(path, array)
    arrays["fill_value"] = fill.reshape(1)
    stored = {"c": fill.real.dtype, "b": np.uint8}.get(fill.dtype.kind, fill.dtype)
    return full, {n: a.view(stored) if "value" in n else a for n, a in arrays.items()}


def canonical(header):
    return header | {
        "format": {"COO": "COOR", "DMAT": "DMATR"}.get(header["format"], header["format"])
    }


def assert_file(path, header, arrays):
    found_header, found_arrays = read_raw(path)
    assert found_header == {"binsparse": header}
    assert found_arrays.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_same(found_arrays[name], array)


def assert_outputs_equal_inputs():
    for path in INPUTS:
        assert_same(np.load(f"out-{path}"), np.load(path))


def test_the_contract():
    for seed in range(150):
        header, arrays = generate(seed, ["0.1", "0.1.0"][seed % 5 > 0])
        npy_to_binsparse(*INPUTS, "header.json", "a.h5")
        assert_file("a.h5", header, arrays)
        binsparse_to_binsparse("a.h5", "b.h5")
        assert_file("b.h5", canonical(header), arrays)
        binsparse_to_npy("a.h5", *(f"out-{path}" for path in INPUTS))
        assert_outputs_equal_inputs()


def test_the_executables_run():
    generate(1)
    for module, *arguments in [
        ["npy_to_binsparse", *INPUTS, "header.json", "a.npz"],
        ["binsparse_to_binsparse", "a.npz", "b.npz"],
        ["binsparse_to_npy", "b.npz", *(f"out-{path}" for path in INPUTS)],
    ]:
        subprocess.run(
            [sys.executable, "-m", f"binsparse.compliance.{module}", *arguments], check=True
        )
    assert_outputs_equal_inputs()


def ask_peer(jobs):
    script = Path(__file__).with_name("pypi_peer.py")
    result = subprocess.run([PEER, script], input=json.dumps(jobs), text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


@needs_peer
@pytest.mark.parametrize(("suffix", "count"), [(".h5", 100), (".npz", 50), (".zarr", 15)])
def test_no_difference_from_the_pypi_package(suffix, count):
    jobs = []
    for seed in range(count * (4 if IS_LONG_RUN else 1)):
        header, arrays = generate(seed)
        job = {name: f"{name}{seed}{suffix}" for name in ("ours", "theirs")}
        jobs.append(job | {"header": header, "arrays": f"arrays{seed}.npz"})
        np.savez(jobs[-1]["arrays"], **arrays)
        npy_to_binsparse(*INPUTS, "header.json", job["ours"])
    ask_peer(jobs)
    for seed, job in enumerate(jobs):
        header, arrays = generate(seed)
        binsparse_to_npy(job["theirs"], *(f"out-{path}" for path in INPUTS))
        assert_outputs_equal_inputs()
        binsparse_to_binsparse(job["theirs"], "b.h5")
        assert_file("b.h5", canonical(header), arrays)


@needs_peer
def test_the_pypi_package_reads_our_default_files():
    A, jobs = random_csr(400, 400, 0.5), []
    header = bsp.Tensor.from_array(A).descriptor
    np.savez("arrays.npz", pointers_to_1=A.indptr, indices_1=A.indices, values=A.data)
    for suffix in (".bsp.h5", ".bsp.npz", ".zarr"):
        for compression in (None, "gzip"):
            job = {name: f"{name}-{compression}{suffix}" for name in ("ours", "theirs")}
            bsp.save(job["ours"], A, compression=compression, attrs={"by": "us"})
            jobs.append(job | {"header": header, "arrays": "arrays.npz"})
    ask_peer(jobs)
    for job in jobs:
        assert_same(bsp.load(job["theirs"]), A)


@needs_posix
def test_the_manuals_commands_run_as_the_suite_runs_them():
    """It splits each like a shell line, and follows the links of the first word."""
    lines = re.findall(r'export \w+="(.*)"', (PROJECT / "docs/exchange.md").read_text())
    assert len(lines) == 3
    for line in lines:
        first, *rest = shlex.split(
            line.replace("$PWD/.venv/bin/python", shlex.quote(sys.executable))
        )
        command = [os.path.realpath(shutil.which(first)), *rest]
        assert subprocess.run(command, capture_output=True, text=True).stderr.startswith("usage:")
