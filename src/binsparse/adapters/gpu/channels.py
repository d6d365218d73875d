"""CUDA calls, and the pinned buffers and streams that move blocks between host and device."""

from __future__ import annotations

import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from binsparse.blocks.reader import Lane, same_width
from binsparse.blocks.sources import Source
from binsparse.blocks.types import DType
from binsparse.errors import DeviceError, LimitError
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array

# Cached, since CuPy's and torch's pools reuse freed memory only on the stream that allocated it.
_streams: dict[tuple[type[Gpu], int, int], Any] = {}


class Gpu(ABC):
    """Our CUDA calls, to be made within `current()`. A stream of `None` means the caller's."""

    def __init__(self, number: int, count: int, out_of_memory: type[BaseException]) -> None:
        if not 0 <= number < count:
            raise DeviceError(f"there is no CUDA device {number}; this machine has {count}")
        self.number, self.out_of_memory = number, out_of_memory
        self._caller = threading.current_thread()

    def current(self) -> AbstractContextManager[Any]:
        """Select the GPU. Workers stay on it, as returning to device 0 would create a context."""
        if threading.current_thread() is self._caller:
            return self._visit_device()
        self._set_device()
        return nullcontext()

    def stream(self, number: int) -> Any:
        key = type(self), self.number, number
        return _streams[key] if key in _streams else _streams.setdefault(key, self._new_stream())

    @abstractmethod
    def _visit_device(self) -> AbstractContextManager[Any]: ...
    @abstractmethod
    def _set_device(self) -> None: ...
    @abstractmethod
    def _new_stream(self) -> Any: ...
    @abstractmethod
    def pinned(self, size: int) -> Array: ...
    @abstractmethod
    def empty(self, size: int, dtype: DType, stream: Any = None) -> Any: ...
    @abstractmethod
    def record(self) -> Any:
        """Record an event on the caller's stream."""

    @abstractmethod
    def follow(self, stream: Any) -> None:
        """Make the caller's stream wait for another."""

    @abstractmethod
    def enqueue(self, host: Array, stream: Any) -> Any:
        """Start copying an array to the device, through the library's pinned memory."""

    @abstractmethod
    def download(self, source: Any, host: Array, stream: Any) -> None:
        """Start copying bytes from the device to the host."""

    @abstractmethod
    def upload(self, host: Array, target: Any, stream: Any) -> None:
        """Start copying bytes from the host to the device."""

    @abstractmethod
    def assign(self, source: Any, target: Any, stream: Any = None) -> None:
        """Start casting, or broadcasting, one device array into another."""


class _Channel:
    """A stream and a pinned buffer. Threads overlap their copies with each other's reads."""

    def __init__(self, gpu: Gpu, number: int) -> None:
        self.gpu, self.stream = gpu, gpu.stream(number)
        self._buffer: Array = np.empty(0, np.uint8)

    def buffer(self, size: int, dtype: DType) -> Array:
        if self._buffer.size < size * dtype.itemsize:
            self._buffer = self._pinned(size * dtype.itemsize)
        return self._buffer[: size * dtype.itemsize].view(dtype)

    def _pinned(self, size: int) -> Array:
        try:
            return self.gpu.pinned(size)
        except RuntimeError as error:
            # Match the message: both libraries pass on CUDA's text, and torch has no error code.
            if "out of memory" not in str(error):
                raise
            raise LimitError(
                f"there is no pinned host memory left for a buffer of {size:,} bytes; "
                "free some, or use fewer threads="
            ) from None


class Channels:
    """Channels for any number of threads, reused from one array to the next."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._idle: list[_Channel] = []
        self._numbers = itertools.count()
        self.follow_caller()

    def follow_caller(self) -> None:
        """Make our streams wait for the caller's queued work, which may still use freed memory."""
        self._ready = self.gpu.record()

    @contextmanager
    def borrow(self) -> Iterator[_Channel]:
        with self.gpu.current():
            try:
                channel = self._idle.pop()
            except IndexError:
                channel = _Channel(self.gpu, next(self._numbers))
            channel.stream.wait_event(self._ready)
            try:
                yield channel
            except BaseException:
                channel.stream.synchronize()  # Memory must not be freed while a copy uses it.
                raise
            self._idle.append(channel)


class DeviceArray:
    """A device array with the `size` and NumPy `dtype` attributes that levels need."""

    def __init__(self, array: Any, size: int, dtype: DType) -> None:
        self.array, self.size, self.dtype = array, size, dtype


class _DeviceLane:
    def __init__(self, channel: _Channel, target: DeviceArray, stored: DType, block: int) -> None:
        self.channel, self.target, self.stored, self.block = channel, target, stored, block
        as_stored = target.dtype == stored or same_width(target.dtype, stored)
        self.scratch = None if as_stored else channel.gpu.empty(block, stored, channel.stream)

    def buffer(self, start: int, stop: int) -> Array:
        return self.channel.buffer(self.block, self.stored)[: stop - start]

    def commit(self, start: int, block: Array) -> None:
        gpu, stream = self.channel.gpu, self.channel.stream
        part = self.target.array[start : start + block.size]
        if self.scratch is None:
            gpu.upload(block, part, stream)
        else:
            gpu.upload(block, self.scratch[: block.size], stream)
            gpu.assign(self.scratch[: block.size], part, stream)
        stream.synchronize()


class DeviceDestination:
    """Makes the block reader deliver to a GPU."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.channels = gpu, Channels(gpu)
        self.block_bytes = SIZES.transfer_bytes
        self._allocated: list[DeviceArray] = []

    def allocate(self, size: int, dtype: DType) -> DeviceArray:
        self._allocated.append(DeviceArray(self.gpu.empty(size, dtype), size, dtype))
        self.channels.follow_caller()
        return self._allocated[-1]

    def release(self) -> None:
        """Free the device memory now, even if a traceback still refers to the arrays."""
        while self._allocated:
            self._allocated.pop().array = None

    @contextmanager
    def lane(self, target: DeviceArray, stored: DType, block: int) -> Iterator[Lane]:
        with self.channels.borrow() as channel:
            yield _DeviceLane(channel, target, stored, block)

    def send(self, items: Array, target: DeviceArray, start: int) -> None:
        block = max(min(SIZES.transfer_bytes // items.itemsize, items.size), 1)
        with self.lane(target, items.dtype, block) as lane:
            for offset in range(0, items.size, block):
                part = items[offset : offset + block]
                buffer = lane.buffer(0, part.size)
                buffer[:] = part
                lane.commit(start + offset, buffer)


class DeviceSource(Source):
    """A contiguous array on a GPU, fetched a block at a time through a pinned buffer."""

    def __init__(self, array: Any, name: str, dtype: DType, channels: Channels) -> None:
        self.array, self.channels, self.download = array, channels, channels.gpu.download
        self.name, self.dtype, self.size = name, dtype, len(array)

    def read_into(self, start: int, out: Array) -> None:
        block = SIZES.transfer_bytes // out.itemsize
        with self.channels.borrow() as channel:
            for offset in range(0, out.size, block):
                part = out[offset : offset + block]
                buffer = channel.buffer(part.size, self.dtype)
                first = start + offset
                self.download(self.array[first : first + part.size], buffer, channel.stream)
                channel.stream.synchronize()
                part[:] = buffer
