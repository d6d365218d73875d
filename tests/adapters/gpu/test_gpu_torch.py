"""torch on a real device gives what it gives on the CPU."""

import pytest
from support import MATRIX_FORMATS, assert_same, random_csr

import binsparse as bsp

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("torch_on_a_gpu")]


def assert_as_on_the_cpu(path, **options):
    loaded = bsp.load(path, to="torch", device="cuda", **options)
    expected = bsp.load(path, to="torch", **options)
    assert (loaded.device.type, loaded.layout) == ("cuda", expected.layout)
    for name, tensor in (("got.h5", loaded), ("expected.h5", expected)):
        bsp.save(name, tensor)
    got, expected = (bsp.load(name, to="tensor") for name in ("got.h5", "expected.h5"))
    assert got.descriptor == expected.descriptor
    assert_same(got, expected)


@pytest.mark.parametrize("format", [None, "CSR", "CSC", "COO", "DMATC"])
@pytest.mark.parametrize("dtype", ["float32", "int64", "uint16", "bool", "complex64"])
@pytest.mark.parametrize("stored", MATRIX_FORMATS)
def test_every_matrix_format(tiny_blocks, stored, dtype, format):
    bsp.save("a.h5", random_csr(dtype=dtype), format=stored)
    assert_as_on_the_cpu("a.h5", format=format, threads=3)
