"""10x Genomics' Cell Ranger output, versions 2 and 3: an HDF5 file, or a folder of text."""

from __future__ import annotations

import re
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import zip_longest

import numpy as np

from binsparse.blocks.types import Array
from binsparse.containers.base import Dataset, Group, read_plain
from binsparse.errors import FormatError, located
from binsparse.foreign.base import (
    Catalogue,
    Foreign,
    Labels,
    Matrix,
    Probe,
    compressed_group,
    has_numbers,
    shape_of,
)
from binsparse.foreign.text import matrix_market, streams
from binsparse.model.raw_tensor import RawTensor
from binsparse.runtime.memory import reserve
from binsparse.storage.places import Place

ARRAYS = ("data", "indices", "indptr", "shape")
#: For each kind of label, where versions 3 and 2 keep it.
FEATURE_LABELS = {
    "names": ("features/id", "genes"),
    "symbols": ("features/name", "gene_names"),
    "types": ("features/feature_type",),
}
ROW_NUMBER = re.compile(r'"?(\d{1,18})"?[\t ,;]+(?=\S)')
# A file has one group for each genome, so a root with many members is not one of these.
MOST_GENOMES = 64


def _genomes(root: Group) -> dict[str, Group]:
    names = root.names()
    groups = {}
    for name in names if len(names) <= MOST_GENOMES else ():
        try:
            group = root.get(name)
            if isinstance(group, Group) and group.has("barcodes") and has_numbers(group, *ARRAYS):
                groups[name] = group
        except FormatError:
            continue  # A link that we do not follow; whoever reads it will say so.
    return groups


def _open_group(group: Group) -> RawTensor:
    return compressed_group(group, "CSC", shape_of(group.dataset("shape").read()))


def _group_labels(group: Group) -> Labels:
    features = {
        kind: read_plain(dataset)
        for kind, paths in FEATURE_LABELS.items()
        for path in paths
        if isinstance(dataset := group.find(path), Dataset)
    }
    return [features, {"names": read_plain(group.dataset("barcodes"))}]


def _members(folder: Place, *stems: str) -> dict[str, Place]:
    """By prefix: GEO puts a sample's name in front of the usual ones."""
    return {
        name[: -len(ending)]: folder.child(name)
        for name in folder.names()
        for ending in streams.with_codecs(*stems)
        if name.lower().endswith(ending) and not name.startswith(".")
    }


def _without_row_numbers(lines: list[str]) -> list[str]:
    """R and pandas put them in front unless they are told not to."""
    found = list(map(ROW_NUMBER.match, lines))
    numbers = [int(number[1]) for number in found if number]
    if numbers in (list(range(len(lines))), list(range(1, len(lines) + 1))):
        return [number.string[number.end() :] for number in found if number]
    return lines


def _read_table(place: Place | None) -> list[Array]:
    if place is None:
        return []
    with located(place.name), closing(place.open()) as opened:
        lines, kept, size = streams.Lines(streams.decompressed(opened)), [], 0
        while (line := lines.next_line()) is not None:
            reserve(size := size + 100 + 8 * len(line), "the labels")
            if line:
                kept.append(line.decode(errors="replace"))
    rows = [
        [field.strip(' "') for field in line.split("\t")] for line in _without_row_numbers(kept)
    ]
    return [np.array(column, str) for column in zip_longest(*rows, fillvalue="")]


def _list_for(folder: Place, prefix: str, *stems: str) -> Place | None:
    """A sample's own list, or else the one list that belongs to no sample."""
    lists, samples = _members(folder, *stems), _members(folder, "matrix.mtx")
    common = [place for other, place in lists.items() if other not in samples]
    return lists.get(prefix) or (common[0] if len(common) == 1 else None)


def _folder_labels(folder: Place, prefix: str) -> Labels:
    features = _read_table(_list_for(folder, prefix, "features.tsv", "genes.tsv"))
    if not features and len(peaks := _read_table(_list_for(folder, prefix, "peaks.bed"))) >= 3:
        features = [peaks[0] + ":" + peaks[1] + "-" + peaks[2]]
    barcodes = _read_table(_members(folder, "barcodes.tsv").get(prefix))
    return [
        dict(zip(FEATURE_LABELS, features, strict=False)),
        dict(zip(["names"], barcodes, strict=False)),
    ]


def _folder_matrix(probe: Probe, prefix: str, place: Place) -> Matrix:
    opened = probe.closing.enter_context(closing(place.open()))
    matrix = matrix_market.matrix(lambda: streams.decompressed(opened), probe.text)
    return replace(
        matrix,
        open=located(place.name)(matrix.open),
        labels=partial(_folder_labels, probe.opened.place, prefix),
    )


def _recognises(probe: Probe) -> bool:
    if probe.root:
        return probe.root.kind == "hdf5" and bool(_genomes(probe.root))
    return not probe.opened.data and bool(_members(probe.opened.place, "matrix.mtx"))


def _catalogue(probe: Probe) -> Catalogue:
    if probe.root:
        matrices = {
            name: Matrix(partial(_open_group, group), partial(_group_labels, group))
            for name, group in _genomes(probe.root).items()
        }
        return Catalogue(matrices, "matrix")
    files = _members(probe.opened.place, "matrix.mtx")
    return Catalogue(
        {
            prefix.rstrip("_-.") or "matrix": _folder_matrix(probe, prefix, place)
            for prefix, place in files.items()
        }
    )


FORMAT = Foreign("10x Genomics", (), _recognises, _catalogue)
