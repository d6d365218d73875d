"""What is particular to Zarr."""

import asyncio
import os
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from support import assert_same, needs_posix, random_csr

import binsparse as bsp

zarr = pytest.importorskip("zarr")


@pytest.mark.parametrize("name", ["a.zarr", "a.bspnpy", "a.bsp.npz", "a.npy", "a.mat", "a.pt"])
def test_loading_leaves_the_warning_filters_alone(monkeypatch, name):
    if name == "a.pt":
        torch = pytest.importorskip("torch")
        torch.save(torch.ones(3), name)
    else:
        bsp.save(name, random_csr())
    bsp.load(name)
    filters, callers, catch = list(warnings.filters), [], warnings.catch_warnings

    def spy(*arguments, **keywords):
        callers.append(sys._getframe(1).f_globals["__name__"])
        return catch(*arguments, **keywords)

    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as pool:
        patch.setattr(warnings, "catch_warnings", spy)
        list(pool.map(bsp.load, [name] * 12))
    assert (warnings.filters, callers) == (filters, [])


@needs_posix
@pytest.mark.parametrize("write", [1, 3, 4, 6])
def test_ctrl_c_waits_for_zarrs_own_writes(monkeypatch, write):
    bsp.save("a.zarr", A := random_csr())
    plain, started, finished = zarr.storage.LocalStore.set, [], []
    is_cleared = threading.Event()

    async def slow(store, *arguments):
        started.append(arguments)
        if len(started) == write:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await asyncio.to_thread(is_cleared.wait, 0.2)
        await plain(store, *arguments)
        finished.append(arguments)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr(zarr.storage.LocalStore, "set", slow)
            bsp.save("a.zarr", A * 2)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert len(finished) == len(started) >= write
    is_cleared.set()
    assert os.listdir() == ["a.zarr"]
    assert_same(bsp.load("a.zarr"), A)
    bsp.save("a.zarr", A * 3)


def test_chunks_of_different_sizes(tiny_blocks, monkeypatch):
    group, array = zarr.open_group("a.zarr", mode="w"), np.arange(30.0).reshape(10, 3)
    if "rectilinear_chunks" in zarr.config.get("array"):
        with zarr.config.set({"array.rectilinear_chunks": True}):
            group.create_array("x", shape=(10, 3), dtype="f8", chunks=[[2, 5, 3], [3]])[:] = array
            assert_same(bsp.load("a.zarr", group="x"), array)
        with pytest.raises(bsp.FormatError, match=r"^a\.zarr.*ectilinear"):
            bsp.load("a.zarr", group="x")
        return

    def refuse(array):  # What the releases that have such grids do.
        raise NotImplementedError

    group.create_array("x", data=array)
    monkeypatch.setattr(zarr.Array, "chunks", property(refuse))
    assert_same(bsp.load("a.zarr", group="x"), array)


def test_a_slice_tells_a_lost_chunk_from_one_of_zeros(tiny_blocks):
    bsp.save("a.zarr", np.repeat([0.0, 1.0, 2.0], 50))
    os.remove("a.zarr/values/c/0")
    assert not bsp.open("a.zarr")["/"][3:9].any()
    os.remove("a.zarr/values/c/1")
    with pytest.raises(bsp.FormatError, match="'values' fails its checksum"):
        bsp.open("a.zarr")["/"][53:59]


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize("inner", [">i2", [("x", ">i2")]])
def test_records_arrive_whole_or_are_refused(inner):
    records = np.ones(2, [("a", inner), ("b", "<f8")])
    bsp.save("a.h5", {"n": 1})
    with h5py.File("a.h5", "r+") as file:
        file["records"] = records
    try:
        bsp.convert("a.h5", "a.zarr")
    except bsp.ConversionError:
        assert isinstance(inner, list)
    else:
        assert bsp.load("a.zarr")["records"].tolist() == records.tolist()
