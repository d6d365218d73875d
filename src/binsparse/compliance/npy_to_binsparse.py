"""Convert a dense array, its pattern and its fill value to Binsparse, as a header specifies."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

import binsparse
from binsparse.compliance import run, save

NUMPY_NAMES = {"bint8": "bool", "complex[float32]": "complex64", "complex[float64]": "complex128"}


def _retyped(level: Any, types: dict[str, str], depth: int = 0) -> Any:
    """Rebuild the levels with each pointer and index array cast to its type in `types`."""

    def typed(name: str, array: Any) -> Any:
        dtype = np.dtype(types.get(name, "int64"))
        if array.max(initial=0) > np.iinfo(dtype).max:
            raise binsparse.ConversionError(f"array {name!r} does not fit in {dtype}")
        return array.astype(dtype)

    if not (rank := len(level.shape)):
        return level
    child = _retyped(level.level, types, depth + rank)
    if not hasattr(level, "indices"):
        return binsparse.Dense(child, level.shape)
    columns = enumerate(level.indices if rank > 1 else [level.indices], depth)
    indices = [typed(f"indices_{axis}", column) for axis, column in columns]
    pointers = typed(f"pointers_to_{depth}", level.pointers) if depth else None
    return binsparse.SparseCOO(child, level.shape, indices, pointers)


def npy_to_binsparse(
    dense_path: str, pattern_path: str, fill_path: str, header_path: str, out: str
) -> None:
    dense, pattern, fill = map(np.load, (dense_path, pattern_path, fill_path))
    header = json.loads(Path(header_path).read_bytes())
    format, types = header.get("custom") or header["format"], header.get("data_types", {})
    label, is_iso = re.subn(r"^iso\[(.*)\]$", r"\1", types.get("values", dense.dtype.name))
    level: Any = binsparse.Element(dense[pattern] if dense.ndim else dense.reshape(1))
    if dense.ndim:
        level = binsparse.SparseCOO(level, dense.shape, pattern.nonzero())
    built = binsparse.Tensor(level, fill_value=fill).asformat(format)
    order = built.descriptor.get("custom", {}).get("transpose")
    tensor = binsparse.Tensor(
        _retyped(built.level, types),
        transpose=[1, 0] if re.fullmatch(r"D?CSC|COOC|DMATC", built.format) else order,
        structure=header.get("structure"),
        fill_value=fill,
    )
    dtype = NUMPY_NAMES.get(label, label)
    save(out, tensor, header.get("version"), format=format, dtype=dtype, iso=bool(is_iso))


if __name__ == "__main__":
    run(npy_to_binsparse, "DENSE.npy PATTERN.npy FILL.npy HEADER.json OUT")
