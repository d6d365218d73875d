"""With any one byte changed, every read of a file gives the same values or a `FormatError`."""

import importlib.util
import io
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import binsparse as bsp
from binsparse.runtime.limits import SIZES

# A short run tries each byte of one sample and some of the others'. A long run tries every bit of
# every byte, and all eight at once.
IS_LONG_RUN = bool(os.environ.get("BINSPARSE_EXAMPLES"))
MATRIX = scipy.sparse.csr_array([[1.5, 0, 2], [0, 0, 0], [2, 0, -1]])
SAMPLES = {
    "triangle": (MATRIX, {"structure": "symmetric", "attrs": {"gene": "BRCA1"}}),
    "dense": (np.array([True, False]), {}),
    "nested": ({"names": np.array(["BRCA1", "é"]), "list": [7], "none": {}}, {}),
    "gzip": (np.arange(3.0), {"compression": "gzip"}),
    "zstd": (np.arange(3.0), {"compression": "zstd"}),
    "packed": (np.arange(40.0) % 4, {"compression": "packed"}),
}
PANEL = bsp.Tensor.from_array(np.ones((2, 1)), labels=(["d", "e"], None))


def dense(part):
    return part.toarray() if scipy.sparse.issparse(part) else part


def contents(value):
    if isinstance(value, bsp.Tensor):
        return value.descriptor, value.attrs, value.to("numpy").tobytes()
    if isinstance(value, np.ndarray):
        return value.dtype, value.tolist()
    if isinstance(value, dict):
        return [(key, contents(item)) for key, item in value.items()]
    return value


def overwrite(file, at, byte):
    with file.open("r+b") as opened:
        opened.seek(at)
        opened.write(bytes([byte]))


def copied(X, **options):
    bsp.save(target := io.BytesIO(), X, **options)
    return [bsp.load(io.BytesIO(target.getvalue()))]


def with_dask(X):
    return [X.read(to="dask").blocks[-1, 0].compute(scheduler="synchronous")]


#: Each reads only a part, or all of it in parts.
PARTIAL_READERS = [
    lambda X: [X[1:3]],
    lambda X: [X[[5, 0]]],
    lambda X: [X[:, [1]]],
    lambda X: [X[4, 2]],
    lambda X: [X.T[1:3, 2:5]],
    lambda X: [X @ np.arange(4.0)],
    lambda X: [next(X.blocks(2))],
    lambda X: [block for _, block in X.batches(4, drop_last=True)],
    lambda X: [block for _, block in X.batches(3, shuffle=True, seed=0, shard=(1, 2))],
    lambda X: copied(bsp.concat([X, PANEL], axis=1, join="inner")),
    *[with_dask] * bool(importlib.util.find_spec("dask")),
]


def whole(path):
    return contents(bsp.load(path, to="tensor"))


def in_parts(path):
    """What each partial reader gives, or None where it refuses."""
    found = []
    for read in PARTIAL_READERS:
        found.append(None)
        with bsp.open(path) as file, suppress(bsp.FormatError):
            found[-1] = [dense(part).tolist() for part in read(file["/"])]
    return found


def flip_each_byte(path, step, read):
    expected, refused = read(path), 0
    assert read is whole or None not in expected
    for file in filter(Path.is_file, [Path(path), *Path(path).rglob("*")]):
        for at, byte in [*enumerate(file.read_bytes())][::step]:
            for mask in [*(1 << bit for bit in range(8)), 255] if IS_LONG_RUN else [1 << at % 3]:
                overwrite(file, at, byte ^ mask)
                print(f"{file}: byte {at} ^ {mask}", flush=True)
                try:
                    for found, right in zip(read(path), expected, strict=True):
                        assert found == right or (found is None and read is in_parts)
                        refused += found != right
                except bsp.FormatError:
                    refused += 1
            overwrite(file, at, byte)
    assert refused


def run_flips(path, step, reader):
    """In a process of its own, so that a crash or a hang is a failure that names the byte."""
    with open("progress", "w") as progress:
        try:
            command = [sys.executable, __file__, path, str(1 if IS_LONG_RUN else step), reader]
            subprocess.run(
                command, stdout=progress, timeout=9000 if IS_LONG_RUN else 300, check=True
            )
        except subprocess.SubprocessError as error:
            pytest.fail(f"{error} at {Path('progress').read_text().splitlines()[-1:]}")


@pytest.mark.parametrize("format", ["CSR", "COO"])
def test_each_byte_through_every_partial_reader(monkeypatch, path, format):
    monkeypatch.setattr(SIZES, "checksum_bytes", 32)
    monkeypatch.setattr(SIZES, "one_checksum_bytes", 32)
    bsp.save(path, np.arange(24.0).reshape(6, 4) % 7, format=format, labels=([*"abcdef"], None))
    step = {"CSR": 1, "COO": 13}[format] * {".h5": 1, ".zarr": 97}.get(Path(path).suffix, 7)
    run_flips(path, step, "in_parts")


@pytest.mark.parametrize("sample", SAMPLES)
def test_each_byte_in_turn(path, sample):
    value, options = SAMPLES[sample]
    if sample == "gzip" and path.endswith(".bspnpy"):
        pytest.skip("this container has no compression")
    if not path.endswith({"zstd": (".h5", ".zarr"), "packed": ".h5"}.get(sample, "")):
        pytest.skip("this container has no zstd")
    bsp.save(path, value, **options)
    step = 11 if sample != "triangle" else 5 if path.endswith(".zarr") else 1  # Zarr is slow.
    run_flips(path, step, "whole")


if __name__ == "__main__":
    if sys.argv[3] == "in_parts":
        SIZES.one_checksum_bytes, SIZES.block_entries = 32, 3
    flip_each_byte(sys.argv[1], int(sys.argv[2]), globals()[sys.argv[3]])
