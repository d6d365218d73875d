"""The format's data types, casts that never wrap around, and compact arrays of strings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from binsparse.errors import ConversionError, FormatError, OptionError, brief, decoding
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array as Array
from binsparse.runtime.memory import reserve

DType: TypeAlias = np.dtype[Any]

INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
# Tests lower this to cross the switch to 64-bit indices with small arrays.
INT32_MAX = 2**31 - 1

INTEGERS = [f"{sign}int{bits}" for sign in ("u", "") for bits in (8, 16, 32, 64)]
TYPES: dict[str, DType] = {
    **{name: np.dtype(name) for name in (*INTEGERS, "float32", "float64")},
    "bint8": np.dtype("bool"),
    "complex[float32]": np.dtype("complex64"),
    "complex[float64]": np.dtype("complex128"),
}
NATIVE_TYPES = frozenset(TYPES.values())
_LABELS = {(dtype.kind, dtype.itemsize): label for label, dtype in TYPES.items()}

#: Beyond this string length, padding every string to the longest might waste much memory.
LONGEST = 256


@dataclass(frozen=True)
class DataType:
    """An entry of the descriptor's `data_types`."""

    dtype: DType
    iso: bool = False

    @classmethod
    def parse(cls, label: object, array: str) -> DataType:
        if isinstance(label, str):
            iso = label.startswith("iso[") and label.endswith("]")
            if (dtype := TYPES.get(label[4:-1] if iso else label)) is not None:
                return cls(dtype, iso)
        raise FormatError(f"array {array!r} has the unknown type {brief(label)}")

    def __str__(self) -> str:
        label = _LABELS[self.dtype.kind, self.dtype.itemsize]
        return f"iso[{label}]" if self.iso else label


def is_storable(dtype: DType) -> bool:
    return (dtype.kind, dtype.itemsize) in _LABELS


def value_type(dtype: DTypeLike) -> DType:
    """Return `dtype` in native byte order. If Binsparse lacks it, raise and suggest a cast."""
    try:
        given = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError) as error:
        raise OptionError(f"{dtype!r} is not a NumPy type") from error
    if not is_storable(given):
        wider = "float32" if (given.kind, given.itemsize) == ("f", 2) else "float64"
        raise no_such_type(str(given), "complex128" if given.kind == "c" else wider)
    return TYPES[_LABELS[given.kind, given.itemsize]]


def no_such_type(name: str, suggestion: str) -> ConversionError:
    return ConversionError(
        f"Binsparse has no {name} type; ask for a cast, such as dtype={suggestion!r}"
    )


def disk_type(dtype: DType) -> DType:
    """Return the stored type: uint8 for Booleans, and the component type for complex numbers."""
    if dtype.kind == "c":
        return np.dtype(f"f{dtype.itemsize // 2}")
    return np.dtype("uint8") if dtype.kind == "b" else dtype


def signed_type(largest: int) -> DType:
    return INT32 if largest <= INT32_MAX else INT64


def index_type(request: DTypeLike, largest: int, array: str) -> DType:
    """Return the type that `index_dtype=request` gives an array whose maximum is `largest`."""
    if isinstance(request, str) and request == "smallest":
        return np.min_scalar_type(max(largest, 0))
    try:
        dtype: DType = np.dtype(request).newbyteorder("=")
    except (TypeError, ValueError, SyntaxError):
        dtype = np.dtype(object)
    if dtype.kind not in "iu":
        raise OptionError(f"index_dtype must be an integer type or 'smallest', not {request!r}")
    if largest > np.iinfo(dtype).max:
        raise ConversionError(
            f"index_dtype {dtype} cannot hold {largest:,}, which {array!r} may reach"
        )
    return dtype


def widened(dtype: DType) -> DType:
    """Return float32 for float16, which Binsparse and SciPy lack, and any other type unchanged."""
    return np.dtype("float32") if (dtype.kind, dtype.itemsize) == ("f", 2) else dtype


def unmasked(array: Any) -> Any:
    """Return `array`, or raise if any item is masked, since NumPy's conversions drop the mask."""
    mask = getattr(array, "mask", None)
    if mask is not None and isinstance(array, np.ndarray) and np.any(mask):
        raise ConversionError("a masked array would lose its mask; pass array.filled(...) instead")
    return array


def check_cast(values: Array, dtype: DType) -> None:
    """Raise if a cast would overflow or drop an imaginary part. Rounding is allowed."""
    if values.size == 0 or dtype.kind == "b" or np.can_cast(values.dtype, dtype):
        return
    if values.dtype.kind == "c" and dtype.kind != "c":
        if values.imag.any():
            raise ConversionError(f"dtype {dtype} would drop imaginary parts")
        values = values.real
    if dtype.kind in "iu":
        bounds = np.iinfo(dtype)
        for extreme in np.array([values.min(), values.max()], values.dtype).tolist():
            if not bounds.min - 1 < extreme < bounds.max + 1:
                raise ConversionError(f"dtype {dtype} cannot hold the value {extreme}")
    elif values.dtype.kind in "fc":
        with np.errstate(over="ignore", invalid="ignore"):
            overflows = np.isinf(values.astype(dtype)) & np.isfinite(values)
        if overflows.any():
            raise ConversionError(f"dtype {dtype} cannot hold the value {values[overflows][0]}")


def castable_part(values: Array, dtype: DType) -> Array:
    """Return the real part for a cast to a real type, so NumPy does not warn. See `check_cast`."""
    return values.real if values.dtype.kind == "c" and dtype.kind in "iuf" else values


def cast(values: Array, dtype: DTypeLike | None) -> Array:
    """Cast values to a native-order Binsparse type: `dtype`, or by default their own."""
    if values.dtype in NATIVE_TYPES and (dtype is None or dtype is values.dtype):
        return values
    target = value_type(values.dtype if dtype is None else dtype)
    if values.dtype == target:
        return values
    try:
        check_cast(values, target)
        with np.errstate(invalid="ignore"):  # A signalling NaN stays a NaN.
            return castable_part(values, target).astype(target)
    except ConversionError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise ConversionError(f"cannot cast {values.dtype} values to {target}: {error}") from error


def exactly(values: Array, dtype: DType) -> Array:
    """Cast implicitly: a floating-point `dtype` may round, but any other must keep every value."""
    result = cast(values, dtype)
    if dtype.kind in "biu" and result is not values and (changed := result != values).any():
        raise ConversionError(f"dtype {dtype} cannot hold the value {values[changed].flat[0]}")
    return result


def same_bits(left: Array, right: Array) -> Array:
    """Compare elementwise by bits, so that -0.0 differs from 0.0 and a NaN equals itself."""
    if left.dtype.kind == "c":
        both: Array = same_bits(left.real, right.real) & same_bits(left.imag, right.imag)
        return both
    bits = f"u{left.dtype.itemsize}"
    return np.asarray(left.view(bits) == right.view(bits))


def _code_units(strings: Array) -> Array:
    """Return the bytes or code points of fixed-width strings, along a new last axis."""
    native = strings.astype(strings.dtype.newbyteorder("="), order="C", copy=False)
    return native[..., np.newaxis].view(np.uint8 if strings.dtype.kind == "S" else np.uint32)


def ascii_bytes(strings: Array) -> Array | None:
    """Return short ASCII strings with no NUL as padded bytes on a new last axis, or else None."""
    if strings.dtype.kind != "U" or not strings.nbytes or strings.itemsize > 4 * LONGEST:
        return None
    if (units := _code_units(strings)).max() > 127:
        return None
    lengths, encoded = np.strings.str_len(strings), units.astype(np.uint8)
    if np.count_nonzero(encoded) != lengths.sum():
        return None
    return np.ascontiguousarray(encoded[..., : lengths.max(initial=1)])


def as_text(array: Array, what: str = "the labels") -> Array:
    """Convert to Unicode strings as wide as the longest. `what` names them in an error."""
    if array.dtype.kind == "S":
        reserve(4 * array.nbytes, "an array of strings")
        if not array.nbytes or (units := _code_units(array)).max() > 127:
            with decoding(f"{what} are not UTF-8"):
                return np.asarray(np.char.decode(array, "utf-8"), str)
        array = units.astype(np.uint32).view(f"U{array.itemsize}").reshape(array.shape)
    if array.dtype.kind == "U":
        return array.astype(f"U{np.strings.str_len(array).max(initial=1)}", copy=False)
    lengths = np.strings.str_len(array) if array.dtype.kind == "T" else [*map(len, array.flat)]
    longest = int(np.max(lengths, initial=0))
    reserve(4 * longest * array.size, "an array of strings")
    return array.astype(f"U{max(longest, 1)}")


def is_text(array: Array) -> bool:
    return array.dtype.kind in "OSUT"


def pads_cheaply(lengths: Array, width: int = 4) -> bool:
    """Return whether padding strings to the longest is cheap, at `width` bytes a character."""
    padded = width * int(lengths.max(initial=0)) * lengths.size
    return padded <= max(SIZES.padded_bytes, 2 * int(lengths.sum()))


def text_array(texts: Sequence[str]) -> Array:
    """Return a fixed-width Unicode array if padding is cheap, or else a `StringDType` array."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    reserve(16 * lengths.size + int(lengths.sum()), "the names")
    return np.array(texts, f"U{lengths.max(initial=1)}" if pads_cheaply(lengths) else "T")


def compact_text(array: Array, what: str = "the labels") -> Array:
    """Convert any array of strings to the type that `text_array` would choose."""
    if array.dtype.kind == "O":
        return text_array(array.ravel().tolist()).reshape(array.shape)
    if array.dtype.kind == "U" or pads_cheaply(np.strings.str_len(array)):
        return as_text(array, what)
    if array.dtype.kind == "S" and _code_units(array).max() > 127:
        with decoding(f"{what} are not UTF-8"):  # NumPy's own cast would take any bytes.
            return text_array([item.decode() for item in array.flat]).reshape(array.shape)
    return array.astype("T", copy=False)
