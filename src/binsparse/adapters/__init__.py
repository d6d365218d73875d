"""Conversions between tensors and other libraries' arrays, one module per library."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any, Literal, Protocol, TypeAlias, cast

from binsparse.adapters.request import Request
from binsparse.blocks.types import DType
from binsparse.errors import OptionError
from binsparse.lazy.base import Lazy
from binsparse.model.raw_tensor import RawTensor


class Adapter(Protocol):
    def accepts(self, array: object) -> bool: ...

    def to_raw(self, array: Any, dtype: DType | None) -> RawTensor | Lazy:
        """Wrap the array, unchecked and unchanged. An unsupported value type requires `dtype`."""

    def from_raw(self, raw: RawTensor, request: Request) -> Any:
        """Read the tensor, which may be in a file, as the library's own type."""


Library: TypeAlias = Literal["scipy", "numpy", "cupy", "torch", "sparse", "dask", "tensor"]
#: For each `to=` value: our adapter module, and the module that defines its arrays.
LIBRARIES = {
    "scipy": ("scipy", "scipy.sparse"),
    "numpy": ("numpy", "numpy"),
    "cupy": ("cupy", "cupy"),
    "torch": ("torch", "torch"),
    "sparse": ("pydata", "sparse"),
    "dask": ("dask", "dask.array"),
    "tensor": ("tensor", "binsparse.adapters.tensor"),
}
DEVICE_LIBRARIES = ("cupy", "torch")


@cache
def named(library: str) -> Adapter:
    return cast(Adapter, import_module(f"{__name__}.{LIBRARIES[library][0]}"))


def request_for(to: str, device: Any = None, **options: Any) -> Request:
    if not isinstance(to, str) or to not in LIBRARIES:
        raise OptionError(f"to must be one of {', '.join(LIBRARIES)}, not {to!r}")
    named(to)
    if device is not None and to not in DEVICE_LIBRARIES:
        raise OptionError(f"device= needs to='cupy' or to='torch', not to={to!r}")
    return Request(to, device=device, **options)


def deliver(raw: RawTensor, request: Request) -> Any:
    return named(request.to).from_raw(raw, request)


def deliver_whole(source: Lazy, request: Request) -> Any:
    if request.to == "dask":
        return import_module(f"{__name__}.dask").from_lazy(source, request)
    with source.in_file() as raw:
        if raw:
            return deliver(raw, request)
    return deliver(source.load(), replace(request, is_checked=True))


def for_array(array: object) -> Adapter | None:
    """Return the array's adapter, or None. Only libraries that are already imported are tried."""
    for library, (_, module) in LIBRARIES.items():
        if sys.modules.get(module) and (adapter := named(library)).accepts(array):
            return adapter
    return None
