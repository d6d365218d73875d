"""A stand-in for the few CuPy calls that we make, which runs nothing until it is waited for.

So a buffer that is reused too early, or a result that is read too soon, gives wrong numbers.
"""

import contextlib
import ctypes
import sys
import threading
import types
import weakref

import numpy as np
import scipy.sparse


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class Machine:
    def __init__(self, devices=2):
        self.devices, self.lock, self.local = devices, threading.RLock(), threading.local()
        self.capacity, self.live = float("inf"), weakref.WeakSet()
        self.pinned_bytes = self.uploaded_bytes = 0
        self.default_stream = Stream(self)

    @property
    def used_bytes(self):
        return sum(array.memory.nbytes for array in list(self.live))

    def current(self, name, default):
        return getattr(self.local, name, default)

    @contextlib.contextmanager
    def setting(self, name, value, default):
        previous = self.current(name, default)
        setattr(self.local, name, value)
        try:
            yield
        finally:
            setattr(self.local, name, previous)

    def stream(self):
        return self.current("stream", self.default_stream)

    def empty(self, size, dtype):
        memory = np.empty(size, dtype)
        if self.used_bytes + memory.nbytes > self.capacity:
            raise OutOfMemoryError(f"Out of memory allocating {memory.nbytes} bytes")
        # Pooled memory may still have work of the current stream queued on it.
        self.stream().queue.append(lambda: memory.reshape(-1).view(np.uint8).fill(0xAB))
        array = ndarray(self, memory, self.current("device", 0))
        self.live.add(array)
        return array

    def asarray(self, host):
        array = self.empty(host.shape, host.dtype)
        self.stream().queue.append(
            lambda memory=array.memory, copy=host.copy(): np.copyto(memory, copy)
        )
        return array

    def empty_pinned(self, size, dtype):
        self.pinned_bytes += size
        return np.empty(size, dtype)

    def copyto(self, target, source, casting):
        assert target.device.id == source.device.id == self.current("device", 0)
        pair = target.memory, source.memory
        self.stream().queue.append(lambda: np.copyto(*pair, casting=casting))

    def device_count(self):
        if not self.devices:
            raise CUDARuntimeError("cudaErrorInsufficientDriver")
        return self.devices


class Stream:
    def __init__(self, machine):
        self.machine, self.queue, self.done = machine, [], 0

    def run_to(self, count):
        with self.machine.lock:
            while self.done < count:
                work, self.queue[self.done] = self.queue[self.done], None
                self.done += 1
                work()

    def record(self):
        return types.SimpleNamespace(synchronize=lambda count=len(self.queue): self.run_to(count))

    def wait_event(self, event):
        self.queue.append(event.synchronize)

    def __enter__(self):
        self.entered = self.machine.setting("stream", self, self.machine.default_stream)
        return self.entered.__enter__()

    def __exit__(self, *failure):
        return self.entered.__exit__(*failure)


class ndarray:  # noqa: N801
    def __init__(self, machine, memory, device, base=None):
        self.machine, self.memory, self.base = machine, memory, base
        self.device = types.SimpleNamespace(id=device)

    def __getattr__(self, name):
        if name in ("dtype", "size", "shape", "ndim", "flags"):
            return getattr(self.memory, name)
        if name in ("reshape", "transpose"):
            return lambda *arguments: self.view_of(getattr(self.memory, name)(*arguments))
        raise AttributeError(name)

    def view_of(self, memory):
        return ndarray(self.machine, memory, self.device.id, self)

    def __getitem__(self, key):
        return self.view_of(self.memory[key])

    @property
    def real(self):
        return self.view_of(self.memory.real)

    def ravel(self, order):
        return self.view_of(self.get().ravel(order))

    def get(self):
        self.machine.stream().record().synchronize()
        return self.memory

    @property
    def data(self):
        machine, memory = self.machine, self.memory

        def enqueue(to_device, address, size, stream):
            assert machine.current("device", 0) == self.device.id
            assert memory.flags.c_contiguous
            assert size == memory.nbytes
            machine.uploaded_bytes += size * to_device
            order = 1 if to_device else -1
            stream.queue.append(
                lambda: ctypes.memmove(*(memory.ctypes.data, address)[::order], size)
            )

        return types.SimpleNamespace(
            copy_from_host_async=lambda *arguments: enqueue(True, *arguments),
            copy_to_host_async=lambda *arguments: enqueue(False, *arguments),
        )


class SparseArray:
    """Takes its parts as CuPy does, and leaves the arithmetic to SciPy."""

    def __init__(self, format, parts, shape):
        self.format, self.shape, self.has_canonical_format = format, shape, False
        self.data, *indices = parts
        if format == "coo":
            indices = indices[0]
            self.row, self.col = indices[0], indices[-1]
        else:
            self.indices, self.indptr = indices
        assert self.data.dtype.kind in "bfc"
        assert {index.dtype.name for index in indices} in ({"int32"}, {"int64"})
        assert all(part.flags.c_contiguous for part in (self.data, *indices))

    @classmethod
    def of(cls, machine, host):
        if host.format == "coo":
            indices = [tuple(map(machine.asarray, host.coords))]
        else:
            indices = [machine.asarray(host.indices), machine.asarray(host.indptr)]
        return cls(host.format, (machine.asarray(host.data), *indices), host.shape)

    def get(self):
        if self.format == "coo":
            indices = [(self.row.get(), self.col.get())[-len(self.shape) :]]
        else:
            indices = [self.indices.get(), self.indptr.get()]
        kind = getattr(scipy.sparse, f"{self.format}_array")
        return kind((self.data.get(), *indices), shape=self.shape, copy=True)

    def asformat(self, format):
        return (
            self
            if format == self.format
            else self.of(self.data.machine, self.get().asformat(format))
        )

    def copy(self):
        return self.of(self.data.machine, self.get())

    def sum_duplicates(self):
        host = self.get()
        host.sum_duplicates()
        vars(self).update(vars(self.of(self.data.machine, host)))


def install(monkeypatch, machine):
    space = types.SimpleNamespace
    runtime = space(
        getDeviceCount=machine.device_count,
        getDevice=lambda: machine.current("device", 0),
        CUDARuntimeError=CUDARuntimeError,
    )
    cuda = space(
        Device=lambda number: machine.setting("device", number, 0),
        Stream=lambda non_blocking: Stream(machine),
        get_current_stream=machine.stream,
        memory=space(OutOfMemoryError=OutOfMemoryError),
        runtime=runtime,
    )
    arrays = {
        f"{format}_array": lambda parts, shape, format=format: SparseArray(format, parts, shape)
        for format in ("csr", "csc", "coo")
    }
    calls = {"empty": machine.empty, "copyto": machine.copyto, "ascontiguousarray": lambda a: a}
    modules = {
        "cupy": {"ndarray": ndarray, "cuda": cuda, "asarray": machine.asarray, **calls},
        "cupyx": {"empty_pinned": machine.empty_pinned},
        "cupyx.scipy.sparse": {"issparse": lambda array: isinstance(array, SparseArray), **arrays},
    }
    for name, members in modules.items():
        module = types.ModuleType(name)
        vars(module).update(members)
        monkeypatch.setitem(sys.modules, name, module)
