"""What a load asks for, and the steps that every adapter shares."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import DTypeLike

from binsparse.blocks.reader import HOST, Destination, Reader
from binsparse.blocks.types import INT32, INT64, DType, index_type, value_type
from binsparse.errors import ConversionError
from binsparse.model.layouts import FormatLike, Layout, resolve
from binsparse.model.raw_tensor import Header, RawTensor
from binsparse.ops.loading import read
from binsparse.ops.reshaping import reformat, with_index_type, with_value_type
from binsparse.ops.structure import expand


@dataclass(frozen=True)
class Request:
    """The options of a read. `adapters.request_for` validates them."""

    to: str = "scipy"
    format: FormatLike | None = None
    dtype: DTypeLike | None = None
    index_dtype: DTypeLike | None = None
    mmap: bool = False
    check: bool | str = True
    device: Any = None
    #: "keep" returns only the stored triangle, and "general" both, whatever the library.
    structure: str | None = None
    #: Whether the tensor was already validated as it was read.
    is_checked: bool = False

    def suited_to_member(self, raw: RawTensor) -> Request:
        """Adapt the request to a member of a nested object: dense ones keep format and types."""
        is_dense = raw.layout.all_dense
        return replace(self, format=None, dtype=None, index_dtype=None) if is_dense else self

    def layout(self, raw: RawTensor | Header) -> Layout:
        return raw.layout if self.format is None else resolve(self.format, raw.ndim)

    def value_type(self, raw: RawTensor | Header) -> DType:
        return raw.dtype if self.dtype is None else value_type(self.dtype)

    def signed_index_type(self, raw: RawTensor, default: DType, library: str) -> DType:
        """Choose int32 or int64, which `library` needs for both pointers and indices."""
        if self.index_dtype is None:
            return default
        narrowest = raw.narrowest_signed_type()
        if isinstance(self.index_dtype, str) and self.index_dtype == "smallest":
            return narrowest
        dtype = index_type(self.index_dtype, 0, "indices")
        if dtype not in (INT32, INT64):
            raise ConversionError(f"{library} cannot hold {dtype} indices; to='tensor' can")
        if dtype.itemsize < narrowest.itemsize:
            raise ConversionError(f"index_dtype {dtype} is too narrow for this shape or count")
        return dtype

    def reader(
        self, raw: RawTensor, index_dtype: DType | None, destination: Destination = HOST
    ) -> Reader:
        # Values that will be summed or mirrored on the host are cast afterwards.
        casts_early = destination is not HOST or not (raw.structure or raw.sums_duplicates)
        return Reader(
            destination,
            # Another library's arrays may legally be unsorted, which only a check detects. On a
            # GPU, one bad index would corrupt the process's CUDA context.
            check=bool(self.check) or raw.sums_duplicates or destination is not HOST,
            mmap=self.mmap,
            index_dtype=index_dtype,
            value_dtype=self.value_type(raw) if casts_early else None,
        )

    def read(
        self, raw: RawTensor, index_dtype: DType | None = None, whole: bool = True
    ) -> RawTensor:
        """Read the tensor into host memory as requested. `whole` expands a stored triangle."""
        layout = self.layout(raw)
        if not self.is_checked:
            raw = read(raw, self.reader(raw, index_dtype))
        raw = expand(raw, layout) if whole and raw.structure else reformat(raw, layout)
        if self.dtype is not None:
            raw = with_value_type(raw, self.dtype)
        if index_dtype is None or {array.dtype for array in raw.indices} <= {index_dtype}:
            return raw
        return with_index_type(raw, index_dtype)

    def require_zero_fill(self, raw: RawTensor, library: str) -> None:
        if raw.fill is not None and raw.fill != 0 and not self.layout(raw).all_dense:
            raise ConversionError(
                f"{library} cannot hold the fill value {raw.fill}; "
                "to='sparse', to='numpy' or to='tensor' can"
            )
