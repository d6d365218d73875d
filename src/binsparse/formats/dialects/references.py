"""The dialects of the reference libraries in C, C++ and Python."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from binsparse.blocks.sources import CastSource, MemorySource
from binsparse.blocks.types import INTEGERS
from binsparse.formats.dialects.draft import Dialect, Draft
from binsparse.model.descriptor import VERSION


def _stored_as(storage: str) -> Callable[[Draft], bool]:
    def recognises(draft: Draft) -> bool:
        # The C library may state the standard version, but only it indents with tabs.
        version = draft.descriptor.get("version")
        fits = version == "0.1" or (version == "0.1.0" and draft.text.startswith("{\n\t"))
        return fits and draft.storage == storage and not draft.has_checksum()

    return recognises


def _adopt_problem(draft: Draft) -> None:
    """Give a SuiteSparse problem from the C library the same attributes and labels as ours."""
    metadata = draft.attrs.get("metadata")
    if isinstance(metadata, dict) and metadata.get("role") == "A":
        draft.attrs = {k: v for k, v in metadata.items() if k != "role"} | draft.attrs
        draft.is_problem = True


def _translate_c(draft: Draft) -> None:
    _adopt_problem(draft)
    descriptor, types = draft.descriptor, draft.types
    format, shape = descriptor.get("format"), descriptor.get("shape")
    if format == "CSR" and "indices_0" in types and "indices_1" not in types:
        draft.departures.append("CSR keeps its column indices in 'indices_0'")
        draft.rename({"indices_0": "indices_1"})
    if format in ("DVEC", "CVEC") and isinstance(shape, list) and shape[1:] == [1]:
        draft.departures.append(f"a vector has the shape {shape}")
        descriptor["shape"] = shape[:1]
    values, label = draft.find("values"), str(types.get("values"))
    is_skew = str(descriptor.get("structure")).startswith("skew")
    # The C converter narrows the type to fit the stored triangle, ignoring the negated one.
    if is_skew and values and values.dtype.kind == "u" and label == values.dtype.name:
        draft.departures.append(f"a skew-symmetric matrix has the unsigned type {label}")
        signed = np.dtype(f"i{min(2 * values.dtype.itemsize, 8)}")
        draft.sources["values"], types["values"] = CastSource(values, signed), signed.name
    if descriptor.get("number_of_stored_values") == 0:
        for name, label in types.items():
            if name.startswith("indices_") and label in INTEGERS and draft.find(name) is None:
                draft.departures.append(f"the empty array {name!r} is left out")
                draft.sources[name] = MemorySource(np.empty(0, label), name)


#: The C library's releases differ in how they store the descriptor string.
C = [
    Dialect("c-2026", _stored_as("variable"), _translate_c),
    Dialect("c-2024", _stored_as("fixed"), _translate_c),
    Dialect("c-2024-early", _stored_as("array"), _translate_c),
]


def _is_cpp_2025(draft: Draft) -> bool:
    return draft.descriptor.get("version") == "0.1" and draft.comes_before("data_types", "version")


def _translate_cpp_2025(draft: Draft) -> None:
    descriptor, label = draft.descriptor, str(draft.types.get("values"))
    values, count = draft.find("values"), descriptor.get("number_of_stored_values")
    # The C++ library inverts the iso label, so trust only the length. It has no complex values.
    if label.startswith("iso[") and "complex" not in label and values and values.size == count != 1:
        draft.departures.append(f"array 'values' is labelled {label}, but holds every value")
        draft.types["values"] = label[4:-1]
    if descriptor.get("structure") == "hermitian":
        # With real values, Hermitian means symmetric. The C++ converter stores the lower triangle.
        draft.departures.append("structure 'hermitian' names no triangle")
        descriptor["structure"] = "hermitian_lower" if "complex" in label else "symmetric_lower"


def _translate_cpp_2023(draft: Draft) -> None:
    descriptor = draft.descriptor
    draft.departures.append(f"version is {descriptor.get('version')!r}, which was never published")
    descriptor["version"] = VERSION
    if "nnz" in descriptor:
        draft.departures.append("the count is called 'nnz'")
        descriptor["number_of_stored_values"] = descriptor.pop("nnz")


CPP = [
    Dialect("cpp-2023", lambda draft: draft.storage == "dataset metadata", _translate_cpp_2023),
    Dialect("cpp-2025", _is_cpp_2025, _translate_cpp_2025),
]


def _is_prototype(draft: Draft) -> bool:
    return not draft.wrapped and "version" not in draft.descriptor


def _translate_prototype(draft: Draft) -> None:
    if "version" not in draft.descriptor:
        draft.departures.append("the descriptor has no version")
        draft.descriptor["version"] = VERSION
    draft.count_values()


#: The Python prototype of 2023: only a format, a shape and types.
PROTOTYPE = Dialect("ivirshup", _is_prototype, _translate_prototype)


def _is_pypi(draft: Draft) -> bool:
    keys = list(draft.descriptor)
    if draft.descriptor.get("version") != "0.1.0":
        return False
    # This writer sorts JSON keys. In Zarr, the only sign is that our checksum is missing.
    return not draft.has_checksum() if draft.group.kind == "zarr" else keys == sorted(keys)


#: The `binsparse` package on PyPI. `forgive_common` handles its departures.
PYPI = Dialect("pypi", _is_pypi, lambda draft: None)
