"""AnnData, in HDF5 or Zarr, from release 0.5 on."""

from __future__ import annotations

from functools import partial

from binsparse.containers.base import Dataset, Group, as_text
from binsparse.errors import FormatError, brief
from binsparse.foreign.base import (
    Catalogue,
    Foreign,
    Labels,
    Matrix,
    Probe,
    compressed_group,
    dense_stack,
    shape_of,
)
from binsparse.model.stack import Stack
from binsparse.model.types import Array

#: Where matrices live, and the tables that label their two axes.
MATRICES = {"X": ("obs", "var"), "raw/X": ("obs", "raw/var"), "raw.X": ("obs", "raw.var")}
COLLECTIONS = {
    "layers": ("obs", "var"),
    "obsp": ("obs", "obs"),
    "varp": ("var", "var"),
    "obsm": ("obs", None),
    "varm": ("var", None),
    "raw/varm": ("raw/var", None),
}


def _is_table(node: Group | Dataset | None) -> bool:
    if isinstance(node, Dataset):
        return node.dtype is not None and "index" in (node.dtype.names or ())
    return node is not None and node.attribute("_index") is not None


def _recognises(probe: Probe) -> bool:
    root = probe.root
    if root is None:
        return False
    declared = str(root.attribute("encoding-type")) == "anndata"
    return declared or (_is_table(root.get("obs")) and _is_table(root.get("var")))


def _sparse_format(group: Group) -> str | None:
    name = str(group.attribute("encoding-type") or group.attribute("h5sparse_format"))
    return name[:3].upper() if name in ("csr", "csc", "csr_matrix", "csc_matrix") else None


def _is_matrix(node: Group | Dataset) -> bool:
    if isinstance(node, Group):
        return _sparse_format(node) is not None
    return bool(node.shape) and node.dtype is not None and node.dtype.kind in "biufc"


def _open(node: Group | Dataset) -> Stack:
    if isinstance(node, Dataset):
        return dense_stack(node)
    shape = node.attribute("shape")
    shape = node.attribute("h5sparse_shape") if shape is None else shape
    return compressed_group(node, str(_sparse_format(node)), shape_of(shape))


def _index(root: Group, table: str | None) -> dict[str, Array]:
    node = root.find(table) if table else None
    if node is None or not _is_table(node):
        return {}
    if isinstance(node, Dataset):
        names = node.read()["index"]
    else:
        column = node.get(str(node.attribute("_index")))
        if isinstance(column, Group) and column.has("categories"):
            codes, known = column.dataset("codes").read(), column.dataset("categories").read()
            if codes.dtype.kind not in "iu" or not ((codes >= 0) & (codes < len(known))).all():
                raise FormatError(f"the index of {table!r} has codes without a category")
            names = known[codes]
        elif column is None:
            raise FormatError(
                f"the index {brief(node.attribute('_index'))} of {table!r} is missing"
            )
        else:
            names = (column.dataset("values") if isinstance(column, Group) else column).read()
    return {"names": as_text(names if names.dtype.kind in "OSUT" else names.astype(str))}


def _labels(root: Group, tables: tuple[str, str | None]) -> Labels:
    return [_index(root, table) for table in tables]


def _catalogue(probe: Probe) -> Catalogue:
    root = probe.root
    assert root
    paths: dict[str, tuple[str, str | None]] = dict(MATRICES)
    for collection, tables in COLLECTIONS.items():
        if isinstance(group := root.find(collection), Group):
            paths |= {f"{collection}/{name}": tables for name in group.names()}
    catalogue = Catalogue(main="X")
    for path, tables in paths.items():
        node = root.find(path)
        if node and _is_matrix(node):
            catalogue.matrices[path] = Matrix(partial(_open, node), partial(_labels, root, tables))
    return catalogue


FORMAT = Foreign("AnnData", (".h5ad",), _recognises, _catalogue)
