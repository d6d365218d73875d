"""Cell Ranger's HDF5 files."""

from __future__ import annotations

from functools import partial

from binsparse.containers.base import Dataset, Group, read_plain
from binsparse.errors import FormatError
from binsparse.formats.base import (
    Contents,
    Foreign,
    Probe,
    compressed_group,
    has_numbers,
    main_of,
    shape_of,
)
from binsparse.formats.tenx.folder import check_join
from binsparse.lazy.stored import Stored
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.labels import Labels

#: For each kind of label, where versions 3 and 2 keep it.
FEATURE_LABELS = {
    "names": ("features/id", "genes"),
    "symbols": ("features/name", "gene_names"),
    "types": ("features/feature_type",),
}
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


def _recognises(probe: Probe) -> bool:
    return bool(probe.root and probe.root.kind == "hdf5" and _genomes(probe.root))


def _contents(probe: Probe) -> Contents:
    assert probe.root
    matrices = {
        name: Stored(
            partial(_open_group, group), partial(_group_labels, group), check_join=check_join
        )
        for name, group in _genomes(probe.root).items()
    }
    return Contents(matrices, main_of(matrices, "matrix"), partial(_others, probe.root))


FORMAT = Foreign("10x Genomics", (), _recognises, _contents)
