"""The reader of our own plain files sees what the HDF5 library sees, or stands aside."""

from unittest import mock

import h5py
import numpy as np
import pytest
from support import assert_identical, assert_same, random_case, random_csr, run_python

import binsparse as bsp
from binsparse import containers
from binsparse.containers.hdf5 import single_tensor
from binsparse.storage.file_bytes import open_local


def is_taken(path):
    return single_tensor.root(open_local(path)) is not None


def seen(root):
    def of(node):
        return {key: node.attribute(key) for key in node.attribute_names()}

    arrays = [root.get(name) for name in root.names()]
    return [
        (of(root), root.header("binsparse"), root.header("other"), root.identity()),
        *((x.name, x.shape, x.dtype, x.stored_bytes(), of(x), x.read().tobytes()) for x in arrays),
    ]


def test_it_sees_what_the_library_does(either_kernels):
    taken = 0
    for seed in range(60):
        tensor = random_case(np.random.default_rng(seed)).tensor()
        bsp.save("a.h5", tensor)
        if root := single_tensor.root(open_local("a.h5")):
            taken += 1
            with h5py.File("a.h5") as file:
                assert seen(root) == seen(containers.adopt(file)[0])
                assert_identical(bsp.load(file, to="tensor"), tensor)
    assert taken > 30


@pytest.mark.parametrize("density", [0.001, 0.9])
def test_a_plain_load_does_not_open_the_file_with_the_library(density):
    A = random_csr(1000, 1000, density)
    bsp.save("a.h5", A)
    code = "import h5py, binsparse; h5py.h5f.open = None; print(binsparse.load('a.h5').nnz)"
    assert int(run_python(code).stdout) == A.nnz


@pytest.mark.parametrize(
    "edit",
    [
        lambda file: file.create_group("more"),
        lambda file: file.attrs.create("note", 1),
        lambda file: file["values"].attrs.create("unit", "m"),
        lambda file: file.update(link=h5py.SoftLink("/values")),
        lambda file: file.create_dataset("table", data=np.eye(2)),
        lambda file: file.create_dataset("unwritten", (3,), "f8"),
    ],
)
def test_what_another_tool_adds_is_left_to_the_library(edit):
    bsp.save("a.h5", A := random_csr())
    assert is_taken("a.h5")
    with h5py.File("a.h5", "r+") as file:
        edit(file)
    assert not is_taken("a.h5")
    assert_same(bsp.load("a.h5"), A)


def test_it_keeps_writers_out_as_the_library_does():
    bsp.save("a.h5", random_csr())
    with mock.patch("h5py.h5f.get_obj_count", return_value=0), bsp.open("a.h5"):
        with pytest.raises(OSError, match="lock"):
            h5py.File("a.h5", "r+")
    h5py.File("a.h5", "r+").close()
