"""The calls to CUDA, made through torch alone, so that `device="cuda"` needs no CuPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from binsparse.adapters.gpu.channels import Gpu
from binsparse.blocks.types import DType
from binsparse.errors import DeviceError
from binsparse.runtime.memory import Array


class TorchGpu(Gpu):
    def __init__(self, torch: Any, device: Any) -> None:
        if not torch.cuda.is_available():
            cause = (
                "no CUDA device or driver" if torch.version.cuda else "it is a build without CUDA"
            )
            raise DeviceError(f"torch cannot use {device}: {cause}; load without device=")
        number = torch.cuda.current_device() if device.index is None else device.index
        super().__init__(number, torch.cuda.device_count(), torch.cuda.OutOfMemoryError)
        self.torch, self.device = torch, torch.device("cuda", number)

    def _visit_device(self) -> Any:
        return self.torch.cuda.device(self.number)

    def _set_device(self) -> None:
        self.torch.cuda.set_device(self.number)

    def _new_stream(self) -> Any:
        return self.torch.cuda.Stream()

    def pinned(self, size: int) -> Array:
        tensor = self.torch.empty(size, dtype=self.torch.uint8, device="cpu", pin_memory=True)
        buffer: Array = tensor.numpy()
        return buffer

    def empty(self, size: int, dtype: DType, stream: Any = None) -> Any:
        # Inference mode is the caller's thread's alone, and would lock the others out.
        with self.torch.cuda.stream(stream), self.torch.inference_mode(False):
            return self.torch.empty(size, dtype=getattr(self.torch, dtype.name), device=self.device)

    def record(self) -> Any:
        return self.torch.cuda.current_stream().record_event()

    def follow(self, stream: Any) -> None:
        self.torch.cuda.current_stream().wait_event(stream.record_event())

    def enqueue(self, host: Array, stream: Any) -> Any:
        target = self.empty(host.size, host.dtype, stream)
        staged = self.torch.empty(host.size, dtype=target.dtype, device="cpu", pin_memory=True)
        staged.numpy()[:] = host
        with self.torch.cuda.stream(stream):
            return target.copy_(staged, non_blocking=True)

    def download(self, source: Any, host: Array, stream: Any) -> None:
        with self.torch.cuda.stream(stream):
            self.torch.from_numpy(host).copy_(source, non_blocking=True)

    def upload(self, host: Array, target: Any, stream: Any) -> None:
        with self.torch.cuda.stream(stream):
            raw = self.torch.from_numpy(host.view(np.uint8))
            target.view(self.torch.uint8).copy_(raw, non_blocking=True)

    def assign(self, source: Any, target: Any, stream: Any = None) -> None:
        drops_imaginary = source.is_complex() and not target.is_complex()
        if drops_imaginary and target.dtype != self.torch.bool:
            source = source.real
        with self.torch.cuda.stream(stream):
            target.copy_(source)
