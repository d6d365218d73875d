"""The lists of features and barcodes beside a 10x matrix, as people really write them."""

from __future__ import annotations

import csv
import re
from contextlib import closing
from itertools import zip_longest

import numpy as np

from binsparse.blocks.types import text_array
from binsparse.errors import FormatError, brief, decoding, located, note
from binsparse.formats.name_lists import read_lines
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
#: The heading of the column that holds the names, wherever it stands.
IDENTIFIER = re.compile(r"(gene|feature|ensembl)[\W_]?ids?|(cell[\W_]?)?barcodes?", re.IGNORECASE)
#: What R and pandas call columns that have no name.
PLACEHOLDER = re.compile(r"|x|V?\d")
#: A first field of this form shows what separates the fields, if no tab does.
FIRST_FIELD = re.compile(r'(?:"[^"]*"|\d+|ENS[A-Z]*\d+(?:\.\d+)?|chr\w+) *?([ ,;|])(?![ ,;|])')


def read_list(place: Place, count: int, of_features: bool) -> dict[str, Array]:
    """The labels, by kind, for an axis of `count` items."""
    with located(place.name), closing(place.open()) as opened:
        lines = [line for line in read_lines(opened) if line.strip(' \t,;"')]
        kinds, remarks = parse(lines, count, of_features)
    for remark in remarks:
        note(f"{place.name}: {remark}")
    return kinds


def parse(lines: list[str], count: int, of_features: bool) -> tuple[dict[str, Array], list[str]]:
    """With remarks on whatever was in doubt."""
    above, body = lines[: max(len(lines) - count, 0)], lines[max(len(lines) - count, 0) :]
    separator = _separator(body, above, of_features)
    columns = _columns(body, separator)
    headings = _headings(above, separator, len(columns))
    if len(body) != count or headings is None:
        raise FormatError(
            f"it has {len(lines):,} lines, but the matrix has {count:,} "
            f"{'rows' if of_features else 'columns'}"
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
    """From the last of the lines that the matrix has no use for. None if it looks like a name."""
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
    """R and pandas put them in front, but Entrez identifiers and chromosomes are numbers too."""
    if len(columns) < 2 or not _are_numbers(first := columns[0]):
        return False
    if not of_features or headings[:1] == [""]:
        return True
    if _is_cell_rangers(columns) or (len(columns) == 3 and _are_peaks(columns, headings)):
        return False
    start = int(first[0] == "1")
    return bool((first == np.arange(start, start + first.size).astype(str)).all())


def _are_peaks(columns: list[Array], headings: list[str]) -> bool:
    """A chromosome, a start and an end, as in a BED file."""
    if len(headings) > 2 and not PLACEHOLDER.fullmatch(headings[2]):
        if not re.search("end|stop", headings[2], re.IGNORECASE):
            return False
    return len(columns) > 2 and all(map(_are_numbers, columns[1:3]))


def _by_kind(columns: list[Array], headings: list[str], usual: tuple[str, ...]) -> dict[str, Array]:
    """A column's heading says what it is. Without one, its place does."""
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
