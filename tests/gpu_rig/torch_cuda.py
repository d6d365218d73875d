"""`torch.cuda` over real CPU tensors, since torch's CUDA runtime cannot be swapped for the stub.

As in the stub, streams and events belong to a device, and copies run only when waited for.
"""

import collections
import contextlib
import threading
import types
import weakref

import numpy as np
import torch

DEVICES = 2
BLOCK_BYTES = 512
JUNK = 0xAB


class Stream:
    def __init__(self, machine, device):
        self.machine, self.device = machine, device
        self.waiting, self.done = collections.deque(), 0

    def _run_to(self, position):
        with self.machine.lock:
            while self.done < position:
                self.done += 1
                self.waiting.popleft()()

    def record_event(self):
        with self.machine.lock:
            position = self.done + len(self.waiting)
        return types.SimpleNamespace(device=self.device, synchronize=lambda: self._run_to(position))

    def wait_event(self, event):
        assert event.device == self.device, "waiting for another device's stream"
        self.waiting.append(event.synchronize)

    def query(self):
        return not self.waiting

    def synchronize(self):
        self.record_event().synchronize()


class _Thread(threading.local):
    def __init__(self):
        self.device, self.streams = 0, {}


class Machine:
    """Its public methods replace those of `torch.cuda`."""

    def __init__(self):
        self.lock, self.thread = threading.RLock(), _Thread()
        self.controls = types.SimpleNamespace(contexts=0, can_pin=True)
        self.default_streams = [Stream(self, device) for device in range(DEVICES)]
        self.blocks, self.pinned = {}, []
        self.free_blocks = collections.defaultdict(list)

    def is_available(self):
        return True

    def device_count(self):
        return DEVICES

    def current_device(self):
        return self.thread.device

    def set_device(self, device):
        self.thread.device = device
        self.controls.contexts |= 1 << device

    @contextlib.contextmanager
    def device(self, device):
        previous = self.thread.device
        self.set_device(device)
        try:
            yield
        finally:
            self.set_device(previous)

    def Stream(self):  # noqa: N802
        return Stream(self, self.thread.device)

    def current_stream(self, device=None):
        device = self.thread.device if device is None else device
        return self.thread.streams.get(device, self.default_streams[device])

    @contextlib.contextmanager
    def stream(self, stream):
        if stream is None:
            yield
            return
        previous = self.current_stream(stream.device)
        with self.device(stream.device):
            self.thread.streams[stream.device] = stream
            try:
                yield
            finally:
                self.thread.streams[stream.device] = previous

    def memory_reserved(self):
        return sum(memory.size for memory, _ in self.blocks.values())

    def _allocate(self, size, dtype, device):
        """Like torch's allocator, this gives freed memory at once to the stream that had it."""
        length = -(-max(size * dtype.itemsize, 1) // BLOCK_BYTES) * BLOCK_BYTES
        with self.lock:
            free = self.free_blocks[self.current_stream(device), length]
            memory = free.pop() if free else np.full(length, JUNK, np.uint8)
        self.blocks[memory.ctypes.data] = memory, device
        weakref.finalize(lent := memory[:], free.append, memory)
        return torch.from_numpy(lent).view(dtype)[:size]

    def _pin(self, tensor):
        self.set_device(self.thread.device)
        if not self.controls.can_pin:
            raise RuntimeError("CUDA error: out of memory")
        self.pinned.append(tensor)
        return tensor

    def _block_of(self, tensor):
        if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
            return None
        return self.blocks.get(tensor.untyped_storage().data_ptr())

    def _bare_view(self, tensor):
        """Like a kernel's pointer, this does not keep the memory from being given out again."""
        items = torch.from_numpy(self._block_of(tensor)[0]).view(tensor.dtype)
        return items.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def _queue_copy(self, copy, target, source, non_blocking):
        device = (self._block_of(target) or self._block_of(source))[1]
        for host in (one for one in (target, source) if not self._block_of(one)):
            offsets = [(host.data_ptr() - one.data_ptr(), one.nbytes) for one in self.pinned]
            is_pinned = any(0 <= offset < size for offset, size in offsets)
            assert non_blocking and is_pinned, "this copy would hold up its thread"
        target, source = (self._bare_view(t) if self._block_of(t) else t for t in (target, source))
        stream = self.current_stream(device)

        def work():
            with torch.inference_mode():
                copy(target, source)

        stream.waiting.append(work)

    def _after_queued_work(self, function):
        def run(*arguments, **options):
            tensors = arguments[0] if isinstance(arguments[0], list) else arguments
            for _, device in filter(None, map(self._block_of, tensors)):
                self.current_stream(device).synchronize()
            return function(*arguments, **options)

        return run


def install(monkeypatch):
    machine, real_empty, real_copy = Machine(), torch.empty, torch.Tensor.copy_

    def empty(*size, device=None, pin_memory=False, **options):
        if torch.device(device or "cpu").type == "cuda":
            return machine._allocate(*size, options["dtype"], device.index)
        tensor = real_empty(*size, device=device, **options)
        return machine._pin(tensor) if pin_memory else tensor

    def copy(target, source, non_blocking=False):
        if not (machine._block_of(target) or machine._block_of(source)):
            return real_copy(target, source)
        machine._queue_copy(real_copy, target, source, non_blocking)
        return target

    for name in vars(Machine):
        if not name.startswith("_"):
            monkeypatch.setattr(torch.cuda, name, getattr(machine, name))
    monkeypatch.setattr(torch, "empty", empty)
    monkeypatch.setattr(torch.Tensor, "copy_", copy)
    monkeypatch.setattr(torch.Tensor, "is_cuda", property(lambda t: bool(machine._block_of(t))))
    monkeypatch.setattr(torch.Tensor, "get_device", lambda t: machine._block_of(t)[1])
    # These stand for all of the work that reads a loaded tensor, and that runs at once here.
    readers = ["stack", "sparse_coo_tensor", "sparse_csr_tensor", "sparse_csc_tensor"]
    for owner, name in [*((torch, name) for name in readers), (torch.Tensor, "numpy")]:
        monkeypatch.setattr(owner, name, machine._after_queued_work(getattr(owner, name)))
    return machine
