"""AnnData, in HDF5 or Zarr, from release 0.5 on."""

from __future__ import annotations

import re
from collections.abc import Container
from contextlib import suppress
from functools import partial

from binsparse.blocks.types import Array, DType
from binsparse.containers.base import Dataset, Group
from binsparse.containers.text import as_text
from binsparse.errors import ConversionError, FormatError, NoListingError, brief, note
from binsparse.formats import anndata_writer
from binsparse.formats.base import (
    NO_MAIN,
    Catalogue,
    Foreign,
    Labels,
    Output,
    Probe,
    compressed_group,
    dense_tensor,
    shape_of,
    widened,
)
from binsparse.lazy.stored import Stored
from binsparse.lazy.stream import Stream
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.labels import LazyLabels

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
#: The columns of a table that are labels, besides its index. They come from 10x.
LABEL_COLUMNS = ("symbols", "types")


def _fields(node: Group | Dataset | None) -> dict[str, DType]:
    return node.fields() if isinstance(node, Dataset) else {}


def _index_name(table: Group | Dataset) -> str:
    if fields := _fields(table):
        return "index" if "index" in fields else next(iter(fields))
    return str(table.attribute("_index"))


def _is_table(node: Group | Dataset | None) -> bool:
    if isinstance(node, Dataset):
        # Up to release 0.6 it is an array of records, whose first field is the index.
        fields = _fields(node)
        return "index" in fields or bool(fields and fields[_index_name(node)].kind in "OSU")
    return node is not None and node.attribute("_index") is not None


def _recognises(probe: Probe) -> bool:
    root = probe.root
    if root is None:
        return False
    declared = str(root.attribute("encoding-type")) == "anndata"
    if declared or not (_is_table(obs := root.get("obs")) and _is_table(root.get("var"))):
        return declared
    return isinstance(obs, Group) or "index" in _fields(obs) or root.has("X")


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
        return widened(dense_tensor(node))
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


def _text(names: Array, table: Group | Dataset) -> Array:
    names = names if names.dtype.kind in "OSUT" else names.astype(str)
    return as_text(names, f"the names in {table.name!r}")


def _label_columns(table: Group) -> dict[str, Array]:
    """One that has gaps is left behind, like any other column."""
    found = {}
    for kind in filter(table.has, LABEL_COLUMNS):
        mask = table.find(f"{kind}/mask")
        with suppress(FormatError):
            if kind != _index_name(table) and not (isinstance(mask, Dataset) and mask.read().any()):
                found[kind] = _text(_column(table, kind), table)
    return found


def _index(root: Group, table: str | None) -> dict[str, Array]:
    node = root.find(table) if table else None
    if node is None or not _is_table(node):
        return {}
    if isinstance(node, Dataset):
        return {"names": _text(node.read_field(_index_name(node)), node)}
    return {"names": _text(_column(node, _index_name(node)), node), **_label_columns(node)}


def _labels(root: Group, tables: tuple[str, str | None]) -> Labels:
    return LazyLabels([partial(_index, root, table) for table in tables])


def _members(root: Group, path: str) -> list[str]:
    group = root.find(path)
    try:
        return [f"{path}/{name}" for name in group.names()] if isinstance(group, Group) else []
    except NoListingError as error:
        # A web server need not list its folders, and X is found without that.
        note(f"{error.filename} cannot be listed, so what it holds is not seen")
        return []


def _matrices(root: Group) -> dict[str, Stored]:
    paths: dict[str, tuple[str, str | None]] = dict(MATRICES)
    for collection, tables in COLLECTIONS.items():
        paths |= dict.fromkeys(_members(root, collection), tables)
    return {
        path: Stored(partial(_open, node), partial(_labels, root, tables))
        for path, tables in paths.items()
        # An X that we cannot read must still keep another matrix from passing for it.
        if (node := root.find(path)) and not _is_null(node) and (path == "X" or _is_matrix(node))
    }


def _others(root: Group, matrices: Container[str]) -> list[str]:
    listed = (path for collection in ("uns", *COLLECTIONS) for path in _members(root, collection))
    others = [path for path in listed if path not in matrices]
    others += [f"{name}/{field}" for name in ("obsm", "varm") for field in _fields(root.get(name))]
    for name in ("obs", "var"):
        if isinstance(table := root.get(name), Dataset):
            others += [f"{name}/{field}" for field in _fields(table) if field != _index_name(table)]
        elif table:
            kept = _index_name(table), "__categories", *_label_columns(table)
            others += [path for path in _members(root, name) if path.split("/")[1] not in kept]
    return others


def _modalities(root: Group) -> dict[str, Group]:
    """MuData keeps an AnnData for each."""
    found = {path: root.find(path) for path in _members(root, "mod")}
    return {path: group for path, group in found.items() if isinstance(group, Group)}


def _all_others(root: Group, matrices: Container[str]) -> list[str]:
    inside = _modalities(root).items()
    return _others(root, matrices) + [
        f"{path}/{name}" for path, group in inside for name in _others(group, _matrices(group))
    ]


def _catalogue(probe: Probe) -> Catalogue:
    root = probe.root
    assert root
    matrices = _matrices(root)
    modalities, others = _modalities(root), partial(_all_others, root, matrices)
    for path, modality in modalities.items():
        matrices |= {f"{path}/{name}": matrix for name, matrix in _matrices(modality).items()}
    if "X" in matrices:
        return Catalogue(matrices, "X", others)
    if len(modalities) == 1 and (main := f"{next(iter(modalities))}/X") in matrices:
        return Catalogue(matrices, main, others, ("X",))
    # A sole layer stands in for X, but raw counts, an embedding or a graph does not.
    has_stand_in = all(re.fullmatch(r"layers/.*|mod/[^/]*/X", name) for name in matrices)
    return Catalogue(matrices, None if has_stand_in else NO_MAIN, others, ("X",))


def _write(stream: Stream, output: Output) -> None:
    if output.name.lower().endswith(".h5mu"):
        raise ConversionError("MuData files are only read, not written; use .h5ad")
    anndata_writer.write(stream, output)


FORMAT = Foreign(
    "AnnData",
    (".h5ad", ".h5mu"),
    _recognises,
    _catalogue,
    write_stream=_write,
    has_labels=True,
    streams_as=anndata_writer.layout_for,
)
