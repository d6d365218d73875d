"""A dense array, its pattern and its fill, to the Binsparse file that a header describes."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from binsparse.blocks.types import DataType, cast, index_type
from binsparse.compliance.command import run, save
from binsparse.model.descriptor import VERSION, parse_layout
from binsparse.model.formats import coordinate_layout
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.building import build
from binsparse.ops.reshaping import with_iso


def npy_to_binsparse(
    dense_path: str, pattern_path: str, fill_path: str, header_path: str, out: str
) -> None:
    dense, pattern, fill = map(np.load, (dense_path, pattern_path, fill_path))
    header = json.loads(Path(header_path).read_bytes())
    layout, types = parse_layout(header), header.get("data_types", {})
    declared = DataType.parse(types.get("values", str(DataType(dense.dtype))), "values")
    coordinates = list(pattern.nonzero()) if dense.ndim else []
    values = Element(cast(dense[pattern] if dense.ndim else dense.reshape(1), declared.dtype))
    listed = RawTensor.of(coordinate_layout(dense.ndim), dense.shape, coordinates, values)
    listed = replace(listed, fill=cast(fill, declared.dtype), structure=header.get("structure"))
    raw = with_iso(build(listed, layout, dense.shape, coordinates, values), declared.iso)
    indices = [
        raw.arrays[name].astype(index_type(types.get(name, "int64"), largest, name))
        for name, largest in raw.largest_items().items()
    ]
    save(out, raw.with_arrays(indices), header.get("version", VERSION))


if __name__ == "__main__":
    run(npy_to_binsparse, "DENSE.npy PATTERN.npy FILL.npy HEADER.json OUT")
