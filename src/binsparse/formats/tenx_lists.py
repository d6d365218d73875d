"""Reading the feature and barcode lists of a 10x matrix, and writing a 10x folder."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from binsparse.blocks.types import as_text, exactly, is_text, text_array
from binsparse.errors import (
    ConversionError,
    FormatError,
    brief,
    decoding,
    listing,
    located,
    log_info,
    log_warning,
)
from binsparse.formats.base import Output, require_zero_fill, warn_if_transposed
from binsparse.formats.text import streams
from binsparse.formats.text.matrix_market import write_text
from binsparse.formats.text.streams import read_lines
from binsparse.lazy.stream import Stream
from binsparse.model.layouts import NAMED, Layout
from binsparse.ops.columns import agree
from binsparse.ops.labels import per_axis
from binsparse.runtime.memory import Array, reserve
from binsparse.storage.places import Place

#: The columns of Cell Ranger's list of features. Only its multiome output has the last three.
FEATURE_KINDS = ("names", "symbols", "types", "chromosomes", "starts", "ends")
FEATURE_TYPE = re.compile(r"Gene Expression|Peaks|Custom|[\w ]+ Capture")
HEADING = re.compile(
    r"#?\s*((gene|feature|cell|barcode|ensembl|hgnc|peak|spot)s?([\W_]?(gene|cell|barcode)s?)?"
    r"([\W_]?(id|name|symbol)s?)?|bc_wells|ids?|names?|symbols?|index|chr(om(osome)?)?|seqnames)",
    re.IGNORECASE,
)
#: The heading of the identifier column, in any position.
IDENTIFIER = re.compile(r"(gene|feature|ensembl)[\W_]?ids?|(cell[\W_]?)?barcodes?", re.IGNORECASE)
#: What R and pandas call columns that have no name.
PLACEHOLDER = re.compile(r"|x|V?\d")
#: Captures the separator after a recognisable first field, for lists without tabs.
FIRST_FIELD = re.compile(r'(?:"[^"]*"|\d+|ENS[A-Z]*\d+(?:\.\d+)?|chr\w+) *?([ ,;|])(?![ ,;|])')

MATRIX, FEATURES, BARCODES = FILES = "matrix.mtx.gz", "features.tsv.gz", "barcodes.tsv.gz"
#: Scanpy and Seurat keep only features of this type, unless they are told otherwise.
USUAL_TYPE = "Gene Expression"
OTHER_NAMES = {"gene_symbols": "symbols", "feature_name": "symbols", "feature_types": "types"}
#: The lists have no escapes that all their readers agree on.
UNWRITABLE = frozenset('\t\r\n"\0\ufeff')


def read_list(place: Place, count: int, of_features: bool) -> dict[str, Array]:
    """Read a list's label columns, for an axis of `count` items."""
    with located(place.name), closing(place.open()) as opened:
        lines = [line for line in read_lines(opened) if line.strip(' \t,;"')]
        kinds, remarks = parse(lines, count, of_features)
    for remark in remarks:
        log_warning(f"{place.name}: {remark}")
    return kinds


def parse(lines: list[str], count: int, of_features: bool) -> tuple[dict[str, Array], list[str]]:
    """Return a list's label columns, and warnings about anything ambiguous."""
    above, body = lines[: max(len(lines) - count, 0)], lines[max(len(lines) - count, 0) :]
    separator = _separator(body, above, of_features)
    columns = _columns(body, separator)
    headings = _headings(above, separator, len(columns))
    if len(body) != count or headings is None:
        raise FormatError(
            f"it has {len(lines):,} lines, but the matrix has {count:,} "
            f"{'features' if of_features else 'cells'}"
            + "; only a header or comments above the names are skipped"
            * bool(above)
        )
    if not count:
        return {"names": text_array([])}, []
    while len(columns) > 1 and not (columns[0] != "").any():
        columns, headings = columns[1:], headings[1:]
    remarks = []
    if not headings and HEADING.fullmatch(first := str(columns[0][0])):
        remarks.append(f"{first!r} looks like a header, but is needed as a name; is one missing?")
    if _starts_with_row_numbers(columns, headings, of_features):
        remarks += ["the first column counts the rows, so the second gives the names"] * of_features
        columns, headings = columns[1:], headings[1:]
    if of_features and _are_peaks(columns, headings):
        columns = [columns[0] + ":" + columns[1] + "-" + columns[2], *columns[3:]]
        return _by_kind(columns, headings[2:], ("names",)), remarks
    first_id = next((n for n, word in enumerate(headings) if IDENTIFIER.fullmatch(word)), 0)
    # Row names, which have no heading, and a plain "id" are identifiers already.
    if first_id and headings[0].lower() not in ("", "id"):
        columns.insert(0, columns.pop(first_id))
        headings.insert(0, headings.pop(first_id))
    if len(columns) > 1 and all(FEATURE_TYPE.fullmatch(name) for name in columns[0]):
        raise FormatError("the first column holds the features' types, not their names")
    if len(columns) > 1 and _are_numbers(columns[0]) and not _is_cell_rangers(columns):
        remarks.append("the names are the numbers in the first column; the next is kept too")
    usual = FEATURE_KINDS[: 6 if len(columns) == 6 else 3] if of_features else ("names",)
    return _by_kind(columns, headings, usual), remarks


def _separator(body: list[str], above: list[str], of_features: bool) -> str:
    if not body or any("\t" in line for line in body):
        return "\t"
    shown = FIRST_FIELD.match(body[0])
    # A list of barcodes seldom has a second column, so a comma may well be part of the name.
    candidates = (shown[1] if shown else "") + ";," * (of_features or bool(above))
    for separator in candidates:
        if all(separator in line for line in body):
            # Coordinates such as 10,20 are one name.
            if of_features or not body[0].replace(separator, "").isdecimal():
                return separator
    return "\t"


def _split(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split() if separator == " " else line.split(separator)
    with decoding(f"{brief(line)} is not a row of names"):
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _columns(lines: list[str], separator: str) -> list[Array]:
    if not any(separator in line or '"' in line for line in lines):
        return [np.strings.strip(text_array(lines))]
    rows = [_split(line, separator) for line in lines]
    reserve(16 * len(rows) * max(map(len, rows)), "the names")
    columns = [np.strings.strip(text_array(texts)) for texts in zip_longest(*rows, fillvalue="")]
    while len(columns) > 1 and not (columns[-1] != "").any():
        columns.pop()
    return columns


def _headings(above: list[str], separator: str, width: int) -> list[str] | None:
    """Return headings from the last line above the data, or None if that line looks like data."""
    if not above:
        return []
    fields = [field.strip() for field in _split(above[-1], separator)]
    filled = [field for field in fields if field]
    if all(map(PLACEHOLDER.fullmatch, fields)) or any(map(HEADING.fullmatch, filled[:2])):
        # R gives its row names no heading.
        return [""] * (len(fields) == width - 1) + fields[:width]
    is_title = len(above) == 1 and len(filled) == 1 < width
    return [] if is_title or all(line.startswith(("#", "%")) for line in above) else None


def _are_numbers(column: Array) -> bool:
    return bool(np.strings.isdecimal(column).all())


def _is_cell_rangers(columns: list[Array]) -> bool:
    return len(columns) > 2 and bool(FEATURE_TYPE.fullmatch(columns[2][0]))


def _starts_with_row_numbers(columns: list[Array], headings: list[str], of_features: bool) -> bool:
    """Detect R's or pandas' row numbers, as opposed to numeric Entrez IDs or chromosomes."""
    if len(columns) < 2 or not _are_numbers(first := columns[0]):
        return False
    if not of_features or headings[:1] == [""]:
        return True
    if _is_cell_rangers(columns) or (len(columns) == 3 and _are_peaks(columns, headings)):
        return False
    start = int(first[0] == "1")
    return bool((first == np.arange(start, start + first.size).astype(str)).all())


def _are_peaks(columns: list[Array], headings: list[str]) -> bool:
    """Return whether the first columns are chromosome, start and end, as in a BED file."""
    if len(headings) > 2 and not PLACEHOLDER.fullmatch(headings[2]):
        if not re.search("end|stop", headings[2], re.IGNORECASE):
            return False
    return len(columns) > 2 and all(map(_are_numbers, columns[1:3]))


def _by_kind(columns: list[Array], headings: list[str], usual: tuple[str, ...]) -> dict[str, Array]:
    """Name each column by its heading or, if it has none, by its position."""
    kinds = {"names": columns[0]}
    for number, column in enumerate(columns[1:], 1):
        heading = headings[number] if number < len(headings) else ""
        kind = re.sub(r"\W+", "_", heading.lower())
        if PLACEHOLDER.fullmatch(heading):
            kind = usual[number] if number < len(usual) else ""
        elif "symbols" in usual and re.fullmatch(r"((gene|feature|hgnc)_?)?(name|symbol)s?", kind):
            kind = "symbols"
        elif "types" in usual and re.fullmatch(r"(feature_?)?types?", kind):
            kind = "types"
        kinds[kind if kind and kind not in kinds else f"field{number + 1}"] = column
    return kinds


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
    warn_if_transposed(output.name, genes=genes, cells=cells, expected="genes by cells")
    features = {"names": _names(genes, "feature", header.shape[0], output)}
    features |= {"symbols": features["names"], "types": np.full(header.shape[0], USUAL_TYPE)}
    places = FEATURE_KINDS[3:] if genes.keys() >= set(FEATURE_KINDS[3:]) else ()
    features |= {kind: _text(genes[kind]) for kind in (*features, *places) if kind in genes}
    barcodes = {"names": _names(cells, "cell", header.shape[1], output)}
    output.path.mkdir()
    for name, given, kept in ((FEATURES, genes, features), (BARCODES, cells, barcodes)):
        _write_list(output, name, kept)
        if lost := [kind for kind in given if kind not in kept]:
            log_warning(f"{output.name}: {name} has no place for the labels {listing(lost)}")
    _write_matrix(stream, output)


def _as_features(genes: Mapping[str, Array]) -> Mapping[str, Array]:
    """Rename scanpy's and CELLxGENE's columns to their 10x equivalents."""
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
    log_info(f"{output.name}: the {word}s have no names, so they are {word}1 and so on")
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
    """Write a general matrix with values, the only form that Seurat and Scanpy read as counts."""
    field, dtype = ("real", "float64") if stream.header.dtype.kind == "f" else ("integer", "int64")
    blocks = ((axes, exactly(values, np.dtype(dtype))) for axes, values in stream.entries())
    write_text(stream.header, f"{field} general", blocks, _member(output, MATRIX))
