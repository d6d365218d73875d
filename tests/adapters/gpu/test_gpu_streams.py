"""Waits, streams and devices, in CuPy and torch. These must notice each of `gpu_rig.mutants`."""

import contextlib
import threading

import numpy as np
import pytest
from support import assert_same, random_csr

import binsparse as bsp
from binsparse.adapters.cupy import CupyGpu
from binsparse.adapters.gpu import channels
from binsparse.adapters.torch import TorchGpu
from binsparse.blocks import reader
from binsparse.runtime import threads
from binsparse.runtime.limits import SIZES

MATRIX = random_csr(12, 10, 0.5)
# The smallest block of both libraries' pools, so every array of `MATRIX` fits one.
POOL_BLOCK = 512


class Cupy:
    def __init__(self, cupy):
        self.cupy, self.on_device = cupy, cupy.cuda.Device
        self.last_device = cupy.cuda.runtime.getDeviceCount() - 1
        self.current_device = cupy.cuda.runtime.getDevice

    def load(self, path, device=None, **options):
        return bsp.load(path, to="cupy", device=device, **options)

    def on_new_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def queue_copy(self, array):
        return array.copy()

    def on_host(self, array):
        return array.get()

    def pool_bytes(self):
        return self.cupy.get_default_memory_pool().total_bytes()


class Torch:
    def __init__(self, torch):
        self.torch, self.on_device = torch, torch.cuda.device
        self.last_device = torch.cuda.device_count() - 1
        self.current_device, self.pool_bytes = torch.cuda.current_device, torch.cuda.memory_reserved

    def load(self, path, device=None, **options):
        device = "cuda" if device is None else f"cuda:{device}"
        return bsp.load(path, to="torch", device=device, **options)

    def on_new_stream(self):
        return self.torch.cuda.stream(self.torch.cuda.Stream())

    def queue_copy(self, tensor):
        device = self.torch.device("cuda", self.current_device())
        return self.torch.empty(len(tensor), dtype=tensor.dtype, device=device).copy_(tensor)

    def on_host(self, tensor):
        return tensor.to_dense().numpy(force=True)


@pytest.fixture(
    params=[
        pytest.param("cupy", marks=pytest.mark.gpu),
        "torch_stand_in",
        pytest.param("torch_on_a_gpu", marks=pytest.mark.gpu),
    ]
)
def library(request):
    provided = request.getfixturevalue(request.param)
    return Cupy(provided) if request.param == "cupy" else Torch(pytest.importorskip("torch"))


@pytest.fixture
def controls(request, library):
    if "torch_on_a_gpu" in request.node.name:
        pytest.skip("only the stand-in can show this")
    return request.getfixturevalue("stub" if isinstance(library, Cupy) else "torch_stand_in")


@pytest.fixture(autouse=True)
def every_thread_works(tiny_blocks, monkeypatch):
    """Left alone, the caller's thread could finish a small array before a helper starts."""

    def share_out(tasks, worker):
        all_began = threading.Barrier(max(min(threads.thread_count(), len(tasks)), 1))

        def in_step(drawn):
            for number, task in enumerate(drawn):
                yield task
                if not number:
                    with contextlib.suppress(threading.BrokenBarrierError):
                        all_began.wait()

        def begin(drawn):
            try:
                worker(in_step(drawn))
            finally:
                all_began.abort()

        threads.share_out(tasks, begin)

    monkeypatch.setattr(reader, "share_out", share_out)


@pytest.mark.parametrize("iso", [False, True])
@pytest.mark.parametrize("format", ["CSR", "DCSR"])
def test_many_blocks_reach_another_device(library, format, iso):
    A = MATRIX.sign() if iso else MATRIX
    bsp.save("a.h5", A, format=format, iso=iso, index_dtype="uint8")
    loaded = library.load("a.h5", library.last_device, threads=2)
    assert library.current_device() == 0
    assert_same(library.on_host(loaded), A)


def test_a_caller_on_device_1_never_touches_device_0(library, controls):
    bsp.save("a.h5", MATRIX, index_dtype="uint8")
    with library.on_device(1):
        controls.contexts = 0
        loaded = library.load("a.h5", threads=2)
        bsp.save("b.h5", loaded, threads=2)
        assert controls.contexts == 1 << 1
    assert_same(bsp.load("b.h5"), MATRIX)


@pytest.mark.parametrize("own_stream", [False, True])
def test_work_that_is_queued_on_freed_memory_is_undisturbed(library, monkeypatch, own_stream):
    bsp.save("a.h5", MATRIX, index_dtype="uint8")
    bsp.save("pattern.h5", pattern := np.arange(POOL_BLOCK / 8))
    blocks = [library.load("pattern.h5", threads=1) for _ in range(8)]
    copies, allocate = [], channels.DeviceDestination.allocate

    def copy_and_free():
        copies.extend(map(library.queue_copy, blocks))
        blocks.clear()

    def allocate_late(*arguments):
        copy_and_free()  # As another thread on the same stream could, once the load has begun.
        return allocate(*arguments)

    if own_stream:
        copy_and_free()
    monkeypatch.setattr(channels.DeviceDestination, "allocate", allocate_late)
    with library.on_new_stream() if own_stream else contextlib.nullcontext():
        assert_same(library.on_host(library.load("a.h5", threads=2)), MATRIX)
    assert len(copies) == 8
    for copy in copies:
        assert_same(library.on_host(copy), pattern)


@pytest.mark.parametrize("caller_is_there", [False, True])
def test_a_save_waits_for_the_callers_stream(library, caller_is_there):
    bsp.save("old.h5", array := np.random.default_rng(int(caller_is_there)).random(50))
    with library.on_device(library.last_device):
        with library.on_new_stream() if caller_is_there else contextlib.nullcontext():
            queued = library.queue_copy(library.load("old.h5"))
            with library.on_device(library.last_device if caller_is_there else 0):
                bsp.save("a.h5", queued, threads=2)
    assert_same(bsp.load("a.h5"), array)


@pytest.mark.gpu
def test_our_streams_do_not_take_turns_with_the_default_one(cupy):
    bsp.save("a.h5", MATRIX)
    bsp.load("a.h5", to="cupy", threads=2)
    assert [stream.is_non_blocking for stream in channels._streams.values()] == [True, True]


def test_repeated_loads_do_not_grow_the_pool(library):
    bsp.save("a.h5", MATRIX, index_dtype="uint8")
    totals = set()
    for _ in range(6):
        library.load("a.h5", threads=1)
        totals.add(library.pool_bytes())
    assert len(totals) <= 2


def test_running_out_of_pinned_memory(library, controls):
    bsp.save("a.h5", MATRIX)
    loaded = library.load("a.h5")
    controls.can_pin = False
    if isinstance(library, Cupy):
        library.cupy.get_default_pinned_memory_pool().free_all_blocks()
        with pytest.raises(bsp.LimitError, match=r"b\.h5: there is no pinned host memory left"):
            bsp.save("b.h5", loaded)
    with pytest.raises(bsp.LimitError, match=r"a\.h5: there is no pinned host memory left"):
        library.load("a.h5")


def test_batches_arrive_without_a_wait(library, monkeypatch):
    monkeypatch.setattr(SIZES, "transfer_bytes", 1 << 20)
    bsp.save("a.h5", MATRIX)
    to, device = ("cupy", 0) if isinstance(library, Cupy) else ("torch", "cuda")
    batches = list(bsp.concat(["a.h5"]).batches(5, shuffle=True, to=to, device=device))
    assert len(batches) == 3
    for rows, block in batches:
        assert_same(library.on_host(block), MATRIX[rows])


def test_a_batch_crosses_the_bus_beside_the_callers_work(library, controls, monkeypatch):
    monkeypatch.setattr(SIZES, "transfer_bytes", 1 << 20)
    bsp.save("a.h5", dense := np.arange(40.0).reshape(20, 2))
    is_cupy = isinstance(library, Cupy)
    to, device = ("cupy", 0) if is_cupy else ("torch", "cuda")
    gpu, was_busy = CupyGpu if is_cupy else TorchGpu, []
    follow = gpu.follow

    def spy(self, stream):
        was_busy.append(not (stream.done if is_cupy else stream.query()))
        follow(self, stream)
        stream.synchronize()  # It runs ahead as far as it may.

    monkeypatch.setattr(gpu, "follow", spy)
    with library.on_new_stream():
        bsp.save("other.h5", -1 - dense)
        freed = [library.load("other.h5", threads=1) for _ in range(2)]
        copies = [library.queue_copy(block.reshape(-1)) for block in freed]
        del freed
        blocks = [block for _, block in bsp.concat(["a.h5"]).batches(5, to=to, device=device)]
        assert was_busy == [True] * 4
        assert_same(np.vstack([*map(library.on_host, blocks)]), dense)
        for copy in copies:
            assert_same(library.on_host(copy), -1 - dense.ravel())


def test_a_failed_copy_is_waited_for(library):
    """Otherwise it could land in memory that has been given to another array."""
    bsp.save("a.h5", MATRIX)
    with pytest.raises(KeyboardInterrupt), pytest.MonkeyPatch.context() as patch:  # noqa: PT012
        gpu = CupyGpu if isinstance(library, Cupy) else TorchGpu
        upload, queued = gpu.upload, []

        def interrupted(self, host, target, stream):
            upload(self, host, target, stream)
            queued.append(stream)
            raise KeyboardInterrupt

        patch.setattr(gpu, "upload", interrupted)
        library.load("a.h5", threads=1)
    assert queued[0].done if gpu is CupyGpu else queued[0].query()


@pytest.mark.parametrize("format", ["CSR", "CSC", "COO"])
@pytest.mark.parametrize("stored", ["CSR", "CSC", "COO", "COOC", "DCSC"])
def test_reordering_on_the_device_keeps_every_bit(library, stored, format):
    A = MATRIX.astype("float32")
    A.data[:3] = -0.0, np.finfo("float32").smallest_subnormal, np.nan
    bsp.save("a.h5", A, format=stored)
    bsp.save("b.h5", library.load("a.h5", format=format), format="CSR")
    assert_same(bsp.load("b.h5").data, A.data)
