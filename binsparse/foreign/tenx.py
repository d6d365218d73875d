"""10x Genomics' Cell Ranger output, versions 2 and 3: an HDF5 file, or a folder of text."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from functools import partial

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
from binsparse.foreign.tenx_names import FEATURE_LABELS, files_by_prefix, folder_labels
from binsparse.foreign.text import matrix_market, streams
from binsparse.model.raw_tensor import RawTensor
from binsparse.storage.places import Place

ARRAYS = ("data", "indices", "indptr", "shape")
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


def _others(root: Group) -> list[str]:
    kept = {path for paths in FEATURE_LABELS.values() for path in paths}
    features = root.find("matrix/features")
    columns = (
        [f"features/{name}" for name in features.names()] if isinstance(features, Group) else []
    )
    return [
        *(name for name in columns if name not in kept),
        *(f"@{n}" for n in root.attribute_names()),
    ]


def _folder_matrix(probe: Probe, prefix: str, place: Place) -> Matrix:
    opened = probe.closing.enter_context(closing(place.open()))
    matrix = matrix_market.matrix(lambda: streams.decompressed(opened), probe.text)
    return replace(
        matrix,
        open=located(place.name)(matrix.open),
        labels=partial(folder_labels, probe.opened.place, prefix),
    )


def _recognises(probe: Probe) -> bool:
    if probe.root:
        return probe.root.kind == "hdf5" and bool(_genomes(probe.root))
    return not probe.opened.data and bool(files_by_prefix(probe.opened.place, "matrix.mtx"))


def _catalogue(probe: Probe) -> Catalogue:
    if probe.root:
        matrices = {
            name: Matrix(partial(_open_group, group), partial(_group_labels, group))
            for name, group in _genomes(probe.root).items()
        }
        return Catalogue(matrices, "matrix", partial(_others, probe.root))
    files = files_by_prefix(probe.opened.place, "matrix.mtx")
    return Catalogue(
        {
            prefix.rstrip("_-.") or "matrix": _folder_matrix(probe, prefix, place)
            for prefix, place in files.items()
        }
    )


FORMAT = Foreign("10x Genomics", (), _recognises, _catalogue)
