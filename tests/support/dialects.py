"""One matrix, as each of the other implementations writes it."""

import json

import h5py
import numpy as np

POINTERS, ROWS, COLUMNS = (
    np.array([0, 2, 2, 5]),
    np.array([0, 0, 2, 2, 2]),
    np.array([0, 3, 0, 1, 2]),
)
VALUES = np.arange(1.0, 6)
CSR = {"pointers_to_1": POINTERS, "indices_1": COLUMNS, "values": VALUES}
FILL = {"fill_value": np.zeros(1)}
FINCH = {"fill": True, "attrs": {"by": "Finch"}}


def write(descriptor, arrays, storage="fixed", wrapped=True, suffix="", types=None):
    labels = {name + suffix: array.dtype.name for name, array in arrays.items()} | (types or {})
    descriptor = {"shape": [3, 4]} | descriptor | {"data_types": labels}
    sort = descriptor.pop("sorted", False)
    text = json.dumps({"binsparse": descriptor} if wrapped else descriptor, sort_keys=sort)
    with h5py.File("a.h5", "w") as file:
        file.update(arrays)
        forms = {"fixed": np.bytes_(text), "variable": text, "array": np.array([text], "S")}
        if storage in forms:
            file.attrs["binsparse"] = forms[storage]
        else:
            file[storage] = np.frombuffer(text.encode(), "i1") if storage == "metadata" else text


def sparse_level(kind_key, child_key, rank=2):
    return {kind_key: "sparse", "rank": rank, child_key: {kind_key: "element"}}


V01 = {"version": "0.1", "format": "CSR", "number_of_stored_values": 5}
BY_COLUMN = np.lexsort([ROWS, COLUMNS])
REVERSED = {"indices_0": COLUMNS, "indices_1": ROWS, "values": VALUES}
WRITERS = [
    ("c-2026", lambda: write(V01, CSR, "variable")),
    ("c-2024", lambda: write(V01, CSR | {"indices_1": COLUMNS.astype("u1")})),
    (
        "c-2024-early",
        lambda: write(
            V01, {"pointers_to_1": POINTERS, "indices_0": COLUMNS, "values": VALUES}, "array"
        ),
    ),
    ("cpp-2025", lambda: write(V01 | {"sorted": True}, CSR, types={"values": "iso[float64]"})),
    ("cpp-2023", lambda: write({"version": 0.5, "format": "CSR", "nnz": 5}, CSR, "metadata")),
    ("ivirshup", lambda: write({"format": "CSR"}, CSR, "variable", wrapped=False)),
    ("pypi", lambda: write(V01 | {"version": "0.1.0", "sorted": True}, CSR, "variable")),
    (
        "finch",  # With spare room in every buffer.
        lambda: write(V01 | FINCH, {name: np.append(a, 9) for name, a in CSR.items()} | FILL),
    ),
    (
        "finch",
        lambda: write(
            V01
            | FINCH
            | {"format": "COOR", "tensor": {"level": sparse_level("level_kind", "level")}},
            {"indices_1": np.append(COLUMNS, 9), "indices_0": ROWS, "values": VALUES} | FILL,
        ),
    ),
    (
        "finch-0.6",
        lambda: write(
            V01
            | FINCH
            | {"format": "COOR", "tensor": {"level": sparse_level("level_kind", "level")}},
            REVERSED | FILL,
        ),
    ),
    ("finch-0.6", lambda: write(FINCH | {"format": "COOR"}, REVERSED | FILL)),
    (
        "finch-0.6",
        lambda: write(
            FINCH
            | {"format": {"subformat": sparse_level("level", "subformat"), "swizzle": [1, 2]}},
            REVERSED | FILL,
            "binsparse",
            wrapped=False,
            suffix="_type",
        ),
    ),
    (
        "finch-2023",
        lambda: write(
            {
                "format": sparse_level("level", "subformat"),
                "swizzle": [1, 0],
                "attrs": {"by": "Finch"},
            },
            {
                "pointers_-1": np.array([1, 6]),
                "indices_0": ROWS[BY_COLUMN] + 1,
                "indices_1": COLUMNS[BY_COLUMN] + 1,
                "values": VALUES[BY_COLUMN],
            },
            "descriptor",
            wrapped=False,
            suffix="_type",
        ),
    ),
]
