"""The reference C++ library."""

from __future__ import annotations

from binsparse.formats.dialects.draft import Dialect, Draft
from binsparse.model.descriptor import VERSION


def _is_2025(draft: Draft) -> bool:
    return draft.descriptor.get("version") == "0.1" and draft.comes_before("data_types", "version")


def _translate_2025(draft: Draft) -> None:
    descriptor, label = draft.descriptor, str(draft.types.get("values"))
    values, count = draft.find("values"), descriptor.get("number_of_stored_values")
    # It inverts the iso label, so only the length can be trusted. It has no complex values.
    if label.startswith("iso[") and "complex" not in label and values and values.size == count != 1:
        draft.departures.append(f"array 'values' is labelled {label}, but holds every value")
        draft.types["values"] = label[4:-1]
    if descriptor.get("structure") == "hermitian":
        # With real values, Hermitian means symmetric. Its converter stores the lower triangle.
        draft.departures.append("structure 'hermitian' names no triangle")
        descriptor["structure"] = "hermitian_lower" if "complex" in label else "symmetric_lower"


def _translate_2023(draft: Draft) -> None:
    descriptor = draft.descriptor
    draft.departures.append(f"version is {descriptor.get('version')!r}, which was never published")
    descriptor["version"] = VERSION
    if "nnz" in descriptor:
        draft.departures.append("the count is called 'nnz'")
        descriptor["number_of_stored_values"] = descriptor.pop("nnz")


DIALECTS = [
    Dialect("cpp-2023", lambda draft: draft.storage == "dataset metadata", _translate_2023),
    Dialect("cpp-2025", _is_2025, _translate_2025),
]
