"""With any one byte changed, a file gives the same object or a `FormatError`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import binsparse as bsp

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
}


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


def flip_each_byte(path, step):
    expected, refused = contents(bsp.load(path, to="tensor")), 0
    for file in filter(Path.is_file, [Path(path), *Path(path).rglob("*")]):
        for at, byte in [*enumerate(file.read_bytes())][::step]:
            for mask in [*(1 << bit for bit in range(8)), 255] if IS_LONG_RUN else [1 << at % 3]:
                overwrite(file, at, byte ^ mask)
                print(f"{file}: byte {at} ^ {mask}", flush=True)
                try:
                    assert contents(bsp.load(path, to="tensor")) == expected
                except bsp.FormatError:
                    refused += 1
            overwrite(file, at, byte)
    assert refused


@pytest.mark.parametrize("sample", SAMPLES)
def test_each_byte_in_turn(path, sample):
    value, options = SAMPLES[sample]
    if sample == "gzip" and path.endswith(".bspnpy"):
        pytest.skip("this container has no compression")
    if sample == "zstd" and not path.endswith((".h5", ".zarr")):
        pytest.skip("this container has no zstd")
    bsp.save(path, value, **options)
    step = 11 if sample != "triangle" else 5 if path.endswith(".zarr") else 1  # Zarr is slow.
    # In a process of its own, so that a crash or a hang is a failure that names the byte.
    with open("progress", "w") as progress:
        try:
            command = [sys.executable, __file__, path, str(1 if IS_LONG_RUN else step)]
            subprocess.run(
                command, stdout=progress, timeout=3000 if IS_LONG_RUN else 300, check=True
            )
        except subprocess.SubprocessError as error:
            pytest.fail(f"{error} at {Path('progress').read_text().splitlines()[-1:]}")


if __name__ == "__main__":
    flip_each_byte(sys.argv[1], int(sys.argv[2]))
