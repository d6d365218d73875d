"""AnnData, in HDF5 or Zarr, from release 0.5 on."""

from __future__ import annotations

import re
from collections.abc import Container
from functools import partial

from binsparse.blocks.types import Array
from binsparse.containers.base import Dataset, Group, as_text
from binsparse.errors import ConversionError, FormatError, NoListingError, brief, note
from binsparse.foreign import anndata_writer
from binsparse.foreign.base import (
    NO_MAIN,
    Catalogue,
    Foreign,
    Labels,
    Matrix,
    Output,
    Probe,
    compressed_group,
    dense_tensor,
    shape_of,
)
from binsparse.model.raw_tensor import RawTensor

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


def _is_null(node: Group | Dataset | None) -> bool:
    return node is None or str(node.attribute("encoding-type")) == "null"


def _is_matrix(node: Group | Dataset) -> bool:
    if isinstance(node, Group):
        return _sparse_format(node) is not None
    return bool(node.shape) and node.dtype is not None and node.dtype.kind in "biufc"


def _open(node: Group | Dataset) -> RawTensor:
    if not _is_matrix(node):
        raise FormatError(f"the encoding {brief(node.attribute('encoding-type'))} is not read")
    if isinstance(node, Dataset):
        return dense_tensor(node)
    shape = node.attribute("shape")
    shape = node.attribute("h5sparse_shape") if shape is None else shape
    return compressed_group(node, str(_sparse_format(node)), shape_of(shape))


def _column(table: Group, name: str) -> Array:
    """Categories are beside their codes from release 0.8 on, and apart from them in 0.7."""
    if (column := table.get(name)) is None:
        raise FormatError(f"the index {brief(name)} of {table.name!r} is missing")
    if isinstance(column, Group) and column.has("categories"):
        codes, known = column.dataset("codes").read(), column.dataset("categories").read()
    elif isinstance(column, Group):
        return column.dataset("values").read()
    elif "categories" in column.attribute_names():
        codes, known = column.read(), table.dataset(f"__categories/{name}").read()
    else:
        return column.read()
    if codes.dtype.kind not in "iu" or not ((codes >= 0) & (codes < len(known))).all():
        raise FormatError(f"the index of {table.name!r} has codes without a category")
    names: Array = known[codes]
    return names


def _index(root: Group, table: str | None) -> dict[str, Array]:
    node = root.find(table) if table else None
    if node is None or not _is_table(node):
        return {}
    if isinstance(node, Dataset):
        names = node.read()["index"]
    else:
        names = _column(node, str(node.attribute("_index")))
    return {"names": as_text(names if names.dtype.kind in "OSUT" else names.astype(str))}


def _labels(root: Group, tables: tuple[str, str | None]) -> Labels:
    return [_index(root, table) for table in tables]


def _members(root: Group, path: str) -> list[str]:
    group = root.find(path)
    try:
        return [f"{path}/{name}" for name in group.names()] if isinstance(group, Group) else []
    except NoListingError as error:
        # A web server need not list its folders, and X is found without that.
        note(f"{error.filename} cannot be listed, so what it holds is not seen")
        return []


def _matrices(root: Group) -> dict[str, Matrix]:
    paths: dict[str, tuple[str, str | None]] = dict(MATRICES)
    for collection, tables in COLLECTIONS.items():
        paths |= dict.fromkeys(_members(root, collection), tables)
    return {
        path: Matrix(partial(_open, node), partial(_labels, root, tables))
        for path, tables in paths.items()
        # An X that we cannot read must still keep another matrix from passing for it.
        if (node := root.find(path)) and not _is_null(node) and (path == "X" or _is_matrix(node))
    }


def _others(root: Group, matrices: Container[str]) -> list[str]:
    listed = (path for collection in ("uns", *COLLECTIONS) for path in _members(root, collection))
    others = [path for path in listed if path not in matrices]
    for name in ("obs", "var"):
        if isinstance(table := root.get(name), Dataset):
            fields = table.dtype.names or () if table.dtype else ()
            others += [f"{name}/{field}" for field in fields if field != "index"]
        elif table:
            known = f"{name}/{table.attribute('_index')}", f"{name}/__categories"
            others += [path for path in _members(root, name) if path not in known]
    return others


def _catalogue(probe: Probe) -> Catalogue:
    root = probe.root
    assert root
    matrices = _matrices(root)
    for path in _members(root, "mod"):  # MuData keeps an AnnData for each modality.
        if isinstance(modality := root.find(path), Group):
            matrices |= {f"{path}/{name}": matrix for name, matrix in _matrices(modality).items()}
    if "X" in matrices:
        return Catalogue(matrices, "X", partial(_others, root, matrices))
    # A sole layer stands in for X, but raw counts, an embedding or a graph does not.
    has_stand_in = all(re.fullmatch(r"layers/.*|mod/[^/]*/X", name) for name in matrices)
    return Catalogue(
        matrices, None if has_stand_in else NO_MAIN, partial(_others, root, matrices), ("X",)
    )


def _write(raw: RawTensor, output: Output) -> None:
    if output.name.lower().endswith(".h5mu"):
        raise ConversionError("MuData files are only read, not written; use .h5ad")
    anndata_writer.write(raw, output)


FORMAT = Foreign(
    "AnnData",
    (".h5ad", ".h5mu"),
    _recognises,
    _catalogue,
    _write,
    has_labels=True,
    streams_as=anndata_writer.layout_for,
)
