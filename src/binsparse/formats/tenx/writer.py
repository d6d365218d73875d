"""Writing a 10x folder as version 3 of Cell Ranger does."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from binsparse.blocks.types import as_text, exactly, is_text
from binsparse.errors import ConversionError, brief, listing, note
from binsparse.formats.base import Output, require_zero_fill
from binsparse.formats.name_lists import note_if_sideways
from binsparse.formats.tenx.names import FEATURE_KINDS, parse
from binsparse.formats.text import streams
from binsparse.formats.text.matrix_market_writer import write_text
from binsparse.lazy.stream import Stream
from binsparse.model.layouts import NAMED, Layout
from binsparse.ops.columns import agree
from binsparse.ops.labels import per_axis
from binsparse.runtime.memory import Array, reserve

MATRIX, FEATURES, BARCODES = FILES = "matrix.mtx.gz", "features.tsv.gz", "barcodes.tsv.gz"
#: Scanpy and Seurat keep only features of this type, unless they are told otherwise.
USUAL_TYPE = "Gene Expression"
OTHER_NAMES = {"gene_symbols": "symbols", "feature_name": "symbols", "feature_types": "types"}
#: The lists have no escapes that all their readers agree on.
UNWRITABLE = frozenset('\t\r\n"\0\ufeff')


def layout_for(own: Layout) -> Layout:
    if own.ndim != 2:
        raise ConversionError(f"a 10x folder holds a matrix, not {own.ndim} axes")
    return NAMED["COOC" if own.order[0] else "COOR"]


def owns_folder(folder: Path) -> bool:
    return set(os.listdir(folder)) <= {*FILES, ".DS_Store"}


def write(stream: Stream, output: Output) -> None:
    require_zero_fill(header := stream.header, "a 10x folder")
    if header.dtype.kind == "c":
        raise ConversionError("a 10x folder cannot hold complex numbers; .mtx and .h5ad can")
    genes, cells = per_axis(output.labels, 2)
    genes = _as_features(genes)
    note_if_sideways(output.name, genes=genes, cells=cells, expected="genes by cells")
    features = {"names": _names(genes, "feature", header.shape[0], output)}
    features |= {"symbols": features["names"], "types": np.full(header.shape[0], USUAL_TYPE)}
    places = FEATURE_KINDS[3:] if genes.keys() >= set(FEATURE_KINDS[3:]) else ()
    features |= {kind: _text(genes[kind]) for kind in (*features, *places) if kind in genes}
    barcodes = {"names": _names(cells, "cell", header.shape[1], output)}
    output.path.mkdir()
    for name, given, kept in ((FEATURES, genes, features), (BARCODES, cells, barcodes)):
        _write_list(output, name, kept)
        if lost := [kind for kind in given if kind not in kept]:
            note(f"{output.name}: {name} has no place for the labels {listing(lost)}")
    _write_matrix(stream, output)


def _as_features(genes: Mapping[str, Array]) -> Mapping[str, Array]:
    """The columns of scanpy and CELLxGENE, under the kinds that 10x has."""
    kinds = dict(genes)
    if "gene_ids" in kinds:  # Scanpy's names are then the symbols.
        if "names" in kinds and "symbols" not in kinds:
            kinds["symbols"] = kinds["names"]
        kinds["names"] = kinds.pop("gene_ids")
    for other, kind in OTHER_NAMES.items():
        if other in kinds and (kind not in kinds or agree(kinds[kind], kinds[other])):
            kinds[kind] = kinds.pop(other)
    return kinds


def _member(output: Output, name: str) -> Output:
    return replace(output, path=output.path / name, name=name)


def _text(array: Array) -> Array:
    return as_text(array) if is_text(array) else array.astype(str)


def _names(kinds: Mapping[str, Array], word: str, size: int, output: Output) -> Array:
    if "names" in kinds:
        return _text(kinds["names"])
    reserve(256 * size, f"a name for each {word}", is_by_shape=True)
    note(f"{output.name}: the {word}s have no names, so they are {word}1 and so on", is_loss=False)
    return np.strings.add(word, np.arange(1, size + 1).astype(str))


def _is_unwritable(text: str) -> bool:
    return text != text.strip() or not UNWRITABLE.isdisjoint(text)


def _write_list(output: Output, name: str, kinds: dict[str, Array]) -> None:
    columns = [column.tolist() for column in kinds.values()]
    lines = ["\t".join(row) for row in zip(*columns, strict=True)]
    bad = [text for column in columns for text in column if _is_unwritable(text)]
    bad += [text for text in columns[0] if not text.strip(",;")]
    if bad:
        raise ConversionError(
            f"{name} cannot hold the label {brief(bad[0])}: it is empty, or has a tab, a quote, "
            "a line end or a blank at its edge; .h5ad and Binsparse can"
        )
    read_back = parse(lines, len(lines), name == FEATURES)[0]["names"]
    if (changed := read_back != kinds["names"]).any():
        first = brief(columns[0][changed.argmax()])
        raise ConversionError(f"in {name}, names such as {first} would be taken for row numbers")
    with streams.writing(_member(output, name)) as file:
        file.write("".join(f"{line}\n" for line in lines).encode())


def _write_matrix(stream: Stream, output: Output) -> None:
    """Always general and with values, since Seurat and Scanpy take nothing else for counts."""
    field, dtype = ("real", "float64") if stream.header.dtype.kind == "f" else ("integer", "int64")
    blocks = ((axes, exactly(values, np.dtype(dtype))) for axes, values in stream.entries())
    write_text(stream.header, f"{field} general", blocks, _member(output, MATRIX))
