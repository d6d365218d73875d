"""Converting between the JSON descriptor and a tensor's header and arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from binsparse.blocks.reader import Reader
from binsparse.blocks.sources import BooleanSource, ComplexSource, Source
from binsparse.blocks.types import DataType, DType, disk_type, exactly
from binsparse.errors import ConversionError, FormatError, LimitError, brief
from binsparse.model.layouts import NAMED, Layout, is_count, parse_custom, structure_problem
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Header, RawTensor
from binsparse.runtime import limits
from binsparse.runtime.memory import Array

VERSION = "0.1.0"
REQUIRED_KEYS = ("version", "format", "shape", "number_of_stored_values", "data_types")
KNOWN_KEYS = frozenset([*REQUIRED_KEYS, "custom", "fill", "structure"])

FindArray = Callable[[str], Source | None]


def describe_levels(layout: Layout) -> dict[str, Any]:
    level: dict[str, Any] = {"level_desc": "element"}
    for is_sparse, rank in reversed(layout.levels):
        level = {"level_desc": "sparse" if is_sparse else "dense", "rank": rank, "level": level}
    return level


def describe(header: Header, version: str = VERSION, states_order: bool = True) -> dict[str, Any]:
    """Return the descriptor: the JSON object stored under the `binsparse` key."""
    layout = header.layout
    descriptor: dict[str, Any] = {"version": version, "format": layout.name}
    if layout.name == "custom":
        descriptor["custom"] = {"level": describe_levels(layout)}
        if states_order or layout.transpose is not None:
            descriptor["custom"]["transpose"] = list(layout.order)
    descriptor["shape"] = list(header.shape)
    descriptor["number_of_stored_values"] = header.count
    types = {name: str(DataType(array.dtype)) for name, array in header.arrays.items()}
    types["values"] = str(DataType(header.dtype, header.iso))
    if header.fill is not None:
        descriptor["fill"] = True
        types["fill_value"] = str(DataType(header.dtype))
    if header.structure:
        descriptor["structure"] = header.structure
    return descriptor | {"data_types": types}


def parse_layout(descriptor: Mapping[str, Any]) -> Layout:
    name = descriptor.get("format")
    if name == "custom":
        return parse_custom(descriptor.get("custom"))
    if not isinstance(name, str) or name not in NAMED:
        raise FormatError(f"unknown format {brief(name)}")
    if "custom" in descriptor and not _same_storage(
        parse_custom(descriptor["custom"]), NAMED[name]
    ):
        raise FormatError(f"format {name} contradicts the levels under 'custom'")
    return NAMED[name]


def _same_storage(one: Layout, other: Layout) -> bool:
    both_dense = one.all_dense and other.all_dense
    return one.order == other.order and (both_dense or one.levels == other.levels)


def parse_shape(shape: object) -> tuple[int, ...]:
    if not isinstance(shape, list) or not all(map(is_count, shape)):
        raise FormatError(f"shape must be a list of sizes, not {brief(shape)}")
    limits.check_rank(len(shape))
    if max(shape, default=0) > limits.EXTENT:
        raise LimitError(f"shape {brief(shape)} has an axis over the limit of 2^63 - 1")
    return tuple(shape)


def typed(source: Source, dtype: DType) -> Source:
    """Check a stored array against its declared type, and return a source of that type."""
    if dtype.kind == "b" and source.dtype.itemsize == 1 and source.dtype.kind in "biu":
        return BooleanSource(source)
    if source.dtype != disk_type(dtype):
        raise FormatError(
            f"array {source.name!r} holds {source.dtype}, but data_types says {DataType(dtype)}"
        )
    if dtype.kind != "c":
        return source
    if source.size % 2:
        raise FormatError(f"array {source.name!r} is complex, but has an odd length, {source.size}")
    return ComplexSource(source)


def find_typed(name: str, types: Mapping[str, Any], find: FindArray) -> tuple[Source, DataType]:
    if name not in types:
        raise FormatError(f"array {name!r} is missing from data_types")
    declared = DataType.parse(types[name], name)
    if name not in ("values", "fill_value") and (declared.iso or declared.dtype.kind not in "iu"):
        raise FormatError(f"array {name!r} must hold integers, not {declared}")
    source = find(name)
    if source is None:
        raise FormatError(f"array {name!r} is missing")
    return typed(source, declared.dtype), declared


def _read_fill(source: Source, dtype: DType) -> Array:
    if source.size != 1:
        raise FormatError(f"array 'fill_value' has {source.size} values, not 1")
    (stored,) = Reader().read([source], None, None)
    try:
        return exactly(stored, dtype).reshape(())
    except ConversionError as error:
        raise FormatError(f"array 'fill_value': {error}") from None


def bind(descriptor: Mapping[str, Any], attrs: Mapping[str, Any], find: FindArray) -> RawTensor:
    """Validate a standard descriptor and return its tensor. Only the fill value is read."""
    for key in REQUIRED_KEYS:
        if key not in descriptor:
            raise FormatError(f"the descriptor has no {key!r}")
    layout, shape = parse_layout(descriptor), parse_shape(descriptor["shape"])
    count, types = descriptor["number_of_stored_values"], descriptor["data_types"]
    has_fill, structure = descriptor.get("fill", False), descriptor.get("structure")
    if layout.ndim != len(shape):
        raise FormatError(
            f"format {layout.name} has {layout.ndim} axes, but shape is {list(shape)}"
        )
    if not is_count(count):
        raise FormatError(f"number_of_stored_values must be a count, not {brief(count)}")
    if count > limits.EXTENT:
        raise LimitError(f"number_of_stored_values {brief(count)} is over the limit of 2^63 - 1")
    if not isinstance(types, dict):
        raise FormatError(f"data_types must be an object, not {brief(types)}")
    if not isinstance(has_fill, bool):
        raise FormatError(f"fill must be true or false, not {brief(has_fill)}")

    indices = [find_typed(name, types, find)[0] for name in layout.index_arrays]
    values, declared = find_typed("values", types, find)
    if not declared.iso and values.size != count:
        raise FormatError(
            f"array 'values' has {values.size} values, but number_of_stored_values is {count}"
        )
    if structure is not None and (
        reason := structure_problem(structure, shape, values.dtype, layout)
    ):
        raise FormatError(reason)
    fill = _read_fill(find_typed("fill_value", types, find)[0], values.dtype) if has_fill else None
    element = Element(values, count=count if declared.iso else None)
    return RawTensor.of(
        layout, shape, indices, element, structure=structure, fill=fill, attrs=attrs
    )
