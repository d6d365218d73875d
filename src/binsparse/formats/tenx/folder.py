"""A 10x folder of text, perhaps below other folders or in an archive."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from binsparse.errors import FormatError, NoListingError, located, note
from binsparse.formats import suitesparse
from binsparse.formats.archives import ArchivePlace
from binsparse.formats.base import Catalogue, Foreign, Labels, Probe
from binsparse.formats.tenx import writer
from binsparse.formats.tenx.names import read_list
from binsparse.formats.text import matrix_market, streams
from binsparse.lazy.stored import Stored
from binsparse.ops.labels import LazyLabels
from binsparse.storage.places import Place

CODEC = r"(\.gz|\.bz2|\.xz)?"
#: The names that Cell Ranger gives, and those that people give instead.
MATRIX = (r"(?P<before>.*)matrix\.mtx", r"(?P<before>.*?)(matrix|counts?)(?P<after>.*)\.mtx")
BARCODES = (r"(?P<before>.*)barcodes\.tsv", r"(?P<before>.*)barcodes?(?P<after>.*)\.(tsv|csv|txt)")
FEATURES = (
    r"(?P<before>.*)(features\.tsv|genes\.tsv|motifs\.tsv|peaks\.bed)",
    r"(?P<before>.*)(features|genes|peaks)(?P<after>.*)\.(tsv|csv|txt|bed)",
)
ANY_MATRIX = r"(?P<before>.*)\.mtx"
# Enough for `cellranger multi`: outs/per_sample_outs/NAME/count/sample_filtered_feature_bc_matrix.
MOST_DEPTH = 5
#: Not worth asking whether they are folders of samples.
LEAF = re.compile(
    rf"\..*|.*\.(zarr|bspnpy|mtx|[ct]sv|txt|bed|h5\w*|html|json|png|jpg|ba[mi]){CODEC}",
    re.IGNORECASE,
)


class Sample(NamedTuple):
    #: The folders above it, and the name that GEO puts in front of the usual ones.
    folders: tuple[str, ...]
    name: str
    matrix: Place
    features: Place | None
    barcodes: Place | None
    #: The lists that do not bear its name.
    borrowed: list[Place]


def _by_sample(names: list[str], pattern: str) -> dict[str, str]:
    """Where a sample has two such files, the first: features.tsv rather than genes.tsv."""
    found: dict[str, str] = {}
    for name in names:
        if parts := re.fullmatch(pattern + CODEC, name, re.IGNORECASE):
            sample = "_".join(part.strip("_-. ") for part in parts.groupdict().values())
            found.setdefault(sample.strip("_"), name)
    return found


def _samples_here(folder: Place, names: list[str], folders: tuple[str, ...]) -> Iterator[Sample]:
    barcodes, features = _by_sample(names, BARCODES[0]), _by_sample(names, FEATURES[0])
    # A list with an unusual name serves only the sample whose name it bears.
    own_barcodes = _by_sample(names, BARCODES[1]) | barcodes
    own_features = _by_sample(names, FEATURES[1]) | features
    matrices = _by_sample(names, MATRIX[0])
    others = _by_sample(names, ANY_MATRIX) | _by_sample(names, MATRIX[1])
    matrices = matrices or {key: name for key, name in others.items() if key in own_barcodes}
    for sample, matrix in matrices.items():
        is_only_pair = len(matrices) == len(barcodes) == 1 and sample not in own_barcodes
        cells = next(iter(barcodes)) if is_only_pair else sample
        # One list of features often serves all samples, but another sample's own does not.
        common = [
            n for key, n in features.items() if key == cells or key not in matrices | barcodes
        ]
        shared = common[0] if len(common) == 1 else None
        lists = own_features.get(sample, shared), own_barcodes.get(cells)
        own = own_features.get(sample), own_barcodes.get(sample)
        rows, columns = (folder.child(name) if name else None for name in lists)
        borrowed = [folder.child(name) for name in lists if name and name not in own]
        yield Sample(folders, sample, folder.child(matrix), rows, columns, borrowed)


def _samples(folder: Place, folders: tuple[str, ...] = ()) -> Iterator[Sample]:
    """Those in the folder itself, or else those further down."""
    try:
        names = [name for name in folder.names() if not name.startswith(".")]
    except (NotADirectoryError, FileNotFoundError, PermissionError, NoListingError):
        if folders:
            return
        raise
    found = list(_samples_here(folder, names, folders))
    # Only in the very folder that was named does a matrix count without any list.
    is_named = not folders and not isinstance(folder, ArchivePlace)
    yield from (found := [one for one in found if is_named or one.barcodes or one.features])
    if not found and len(folders) < MOST_DEPTH:
        for name in (name for name in names if not LEAF.fullmatch(name)):
            yield from _samples(folder.child(name), (*folders, name))


def _labels(sample: Sample, matrix: Stored) -> Labels:
    if len(shape := matrix.header.shape) != 2:
        raise FormatError(f"{sample.matrix.basename} is a vector, so the lists cannot name it")
    for place in sample.borrowed:
        note(f"{place.name} is taken to name {sample.matrix.basename}", is_loss=False)
    if bool(sample.features) != bool(sample.barcodes):
        missing = "features" if sample.barcodes else "barcodes"
        note(
            f"{sample.matrix.name}: no list of {missing} is plainly its own, so they have no names"
        )
    lists = zip((sample.features, sample.barcodes), shape, (True, False), strict=True)
    return LazyLabels(
        [
            partial(read_list, place, size, of_features=of_features) if place else dict
            for place, size, of_features in lists
        ]
    )


def _matrix(sample: Sample, probe: Probe) -> Stored:
    at = located(sample.matrix.name)
    opened = probe.closing.enter_context(closing(at(sample.matrix.open)()))
    text = matrix_market.matrix(lambda: streams.decompressed(opened), probe.text)
    assert text.read_header
    matrix = replace(
        text,
        open=at(text.open),
        read_header=at(text.read_header),
        dense_symmetry=at(text.dense_symmetry),
        nbytes=at(text.nbytes),
    )
    return replace(matrix, read_labels=partial(_labels, sample, matrix))


def _recognises(probe: Probe) -> bool:
    return not (probe.root or probe.opened.data) and any(_samples(probe.opened.place))


def _catalogue(probe: Probe) -> Catalogue:
    samples = list(_samples(folder := probe.opened.place))
    matrices: dict[str, Stored] = {}
    for sample in samples:
        key = "/".join(filter(None, [*sample.folders, sample.name])) or "matrix"
        matrices[key] = _matrix(sample, probe)
    if not isinstance(folder, ArchivePlace):
        return Catalogue(matrices)
    used = {place.name for s in samples for place in (s.matrix, s.features, s.barcodes) if place}
    top = ArchivePlace(folder.archive)
    others = [path for path in top.archive.data_files() if top.child(path).name not in used]
    return Catalogue(matrices, None, others.copy, unlisted=suitesparse.matrices(folder, probe))


FORMAT = Foreign(
    "10x Genomics",
    (".10x", "_bc_matrix"),
    _recognises,
    _catalogue,
    write_stream=writer.write,
    has_comments=True,
    has_labels=True,
    streams_as=writer.layout_for,
    owns_folder=writer.owns_folder,
)
