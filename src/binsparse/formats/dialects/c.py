"""The reference C library. Its releases differ in how they store the descriptor's string."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from binsparse.blocks.sources import MemorySource
from binsparse.blocks.types import INTEGERS
from binsparse.blocks.views import CastSource
from binsparse.formats.dialects.draft import Dialect, Draft


def _stored_as(storage: str) -> Callable[[Draft], bool]:
    def recognises(draft: Draft) -> bool:
        # Its version may be the standard one, but no other writer indents with tabs.
        version = draft.descriptor.get("version")
        fits = version == "0.1" or (version == "0.1.0" and draft.text.startswith("{\n\t"))
        return fits and draft.storage == storage and not draft.has_checksum()

    return recognises


def _adopt_problem(draft: Draft) -> None:
    """Its copy of a SuiteSparse problem gets the attributes and labels that ours has."""
    metadata = draft.attrs.get("metadata")
    if isinstance(metadata, dict) and metadata.get("role") == "A":
        draft.attrs = {k: v for k, v in metadata.items() if k != "role"} | draft.attrs
        draft.is_problem = True


def _translate(draft: Draft) -> None:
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
    # Its converter narrows the stored triangle's type without a thought for the other's.
    if is_skew and values and values.dtype.kind == "u" and label == values.dtype.name:
        draft.departures.append(f"a skew-symmetric matrix has the unsigned type {label}")
        signed = np.dtype(f"i{min(2 * values.dtype.itemsize, 8)}")
        draft.sources["values"], types["values"] = CastSource(values, signed), signed.name
    if descriptor.get("number_of_stored_values") == 0:
        for name, label in types.items():
            if name.startswith("indices_") and label in INTEGERS and draft.find(name) is None:
                draft.departures.append(f"the empty array {name!r} is left out")
                draft.sources[name] = MemorySource(np.empty(0, label), name)


DIALECTS = [
    Dialect("c-2026", _stored_as("variable"), _translate),
    Dialect("c-2024", _stored_as("fixed"), _translate),
    Dialect("c-2024-early", _stored_as("array"), _translate),
]
