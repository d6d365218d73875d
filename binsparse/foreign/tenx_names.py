"""The lists of features and barcodes beside a 10x matrix, as people really write them."""

from __future__ import annotations

import csv
import re
from contextlib import closing
from itertools import zip_longest

import numpy as np

from binsparse.blocks.types import Array
from binsparse.errors import decoding, located, note
from binsparse.foreign.base import (
    Labels,
)
from binsparse.foreign.text import streams
from binsparse.runtime.memory import reserve
from binsparse.storage.places import Place

#: For each kind of label, where versions 3 and 2 keep it.
FEATURE_LABELS = {
    "names": ("features/id", "genes"),
    "symbols": ("features/name", "gene_names"),
    "types": ("features/feature_type",),
}
#: A first field that is quoted or a number shows what separates the fields, if no tab does.
SEPARATOR = re.compile(r'(?:"[^"]*"|\d+)([ ,;])')


def files_by_prefix(folder: Place, *stems: str) -> dict[str, Place]:
    """By prefix: GEO puts a sample's name in front of the usual ones."""
    return {
        name[: -len(ending)]: folder.child(name)
        for name in folder.names()
        for ending in streams.with_codecs(*stems)
        if name.lower().endswith(ending) and not name.startswith(".")
    }


def _read_columns(place: Place | None) -> list[Array]:
    if place is None:
        return []
    with located(place.name), closing(place.open()) as opened:
        lines, kept, size = streams.Lines(streams.decompressed(opened)), [], 0
        while (line := lines.next_line()) is not None:
            reserve(size := size + 100 + 8 * len(line), "the labels")
            if line:
                kept.append(line.decode(errors="replace"))
        found = SEPARATOR.match(kept[0]) if kept and "\t" not in kept[0] else None
        with decoding("not a table of names"):
            rows = [next(csv.reader([row], delimiter=found[1] if found else "\t")) for row in kept]
    return [np.strings.strip(column, ' "') for column in zip_longest(*rows, fillvalue="")]


def _are_numbers(column: Array) -> bool:
    return bool(np.strings.isdecimal(column).all())


def _features(place: Place | None) -> list[Array]:
    columns = _read_columns(place)
    if place and len(columns) > 1 and _are_numbers(first := columns[0]):
        # R and pandas put row numbers in front, but Entrez identifiers are numbers too.
        if (np.diff(first.astype(float)) == 1).all() and first[0] in ("0", "1"):
            note(f"{place.name}: the first column counts the rows, so the second gives the names")
            columns = columns[1:]
        elif not (len(columns) > 2 and all(map(_are_numbers, columns[1:3]))):
            note(
                f"{place.name}: the names are the numbers in the first column; the next is kept too"
            )
    if len(columns) > 2 and all(map(_are_numbers, columns[1:3])):  # Peaks, as in a BED file.
        return [columns[0] + ":" + columns[1] + "-" + columns[2]]
    return columns


def folder_labels(folder: Place, prefix: str) -> Labels:
    samples, barcodes = (files_by_prefix(folder, name) for name in ("matrix.mtx", "barcodes.tsv"))
    cells = (
        prefix if prefix in barcodes or len(samples) + len(barcodes) != 2 else next(iter(barcodes))
    )
    lists = files_by_prefix(folder, "peaks.bed") | files_by_prefix(
        folder, "features.tsv", "genes.tsv"
    )
    # One list of features often serves all samples, but another sample's own does not.
    common = [lists[other] for other in lists if other == cells or other not in samples | barcodes]
    own = lists.get(prefix) or (common[0] if len(common) == 1 else None)
    for place in (own, barcodes.get(cells)):
        if place and not place.basename.startswith(prefix):
            note(f"{place.name} is taken to name {samples[prefix].basename}", is_loss=False)
    names = _read_columns(barcodes.get(cells))
    names = names[1:] if len(names) > 1 and _are_numbers(names[0]) else names  # Row numbers.
    return [
        dict(zip(FEATURE_LABELS, _features(own), strict=False)),
        {"names": names[0]} if names else {},
    ]
