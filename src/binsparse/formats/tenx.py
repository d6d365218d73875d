"""10x Genomics and similar output: HDF5, or Matrix Market files with lists of genes and cells.

Cell Ranger and STARsolo write genes by cells, and kallisto and Parse the reverse.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from binsparse.containers.base import Dataset, Group, read_plain
from binsparse.errors import (
    ConversionError,
    FormatError,
    NoListingError,
    located,
    log_info,
    log_warning,
)
from binsparse.formats import archives, tenx_lists
from binsparse.formats.archives import ArchivePlace
from binsparse.formats.base import (
    Contents,
    Foreign,
    Probe,
    compressed_group,
    has_numbers,
    main_of,
    shape_of,
    sole,
    unknown_members,
)
from binsparse.formats.tenx_lists import read_list
from binsparse.formats.text import matrix_market, streams
from binsparse.lazy.stored import Stored
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.labels import Labels, LazyLabels, read_all
from binsparse.runtime.memory import Array
from binsparse.storage.places import Place

CODEC = r"(\.gz|\.bz2|\.xz)?"
#: File name patterns: first Cell Ranger's, then common variants.
MATRIX = (r"(?P<before>.*)matrix\.mtx", r"(?P<before>.*?)(matrix|counts?)(?P<after>.*)\.mtx")
BARCODES = (
    r"(?P<before>.*)(barcodes\.tsv|cell_metadata\.csv)",
    r"(?P<before>.*)barcodes?(?P<after>.*)\.(tsv|csv|txt)",
)
FEATURES = (
    r"(?P<before>.*?)(features\.tsv|genes\.tsv|motifs\.tsv|peaks\.bed|all_genes\.csv)",
    r"(?!.*\.genes\.names\.txt)(?P<before>.*)(features|genes|peaks)(?P<after>.*)\.(tsv|csv|txt|bed)",
)
#: Patterns over the names of the matrix and its two lists, and whether rows are then cells.
ORIENTATIONS = (
    (r"cells?[_-]?(x|by)[_-]?(gene|feature|peak|tcc)", True),
    (r"(gene|feature|peak)s?[_-]?(x|by)[_-]?cell", False),
    (r"all_genes\.csv|\.genes\.txt.*\.barcodes\.txt", True),
    (r"(matrix|spliced|ambiguous|UniqueAndMult-\w+)\.mtx.*\.(tsv|bed)", False),
)
ANY_MATRIX = r"(?P<before>.*)\.mtx"
# Enough for `cellranger multi`: outs/per_sample_outs/NAME/count/sample_filtered_feature_bc_matrix.
MOST_DEPTH = 5
#: Names that are not searched for sample folders.
LEAF = re.compile(
    rf"\..*|.*\.(zarr|bspnpy|mtx|[ct]sv|txt|bed|h5\w*|html|json|png|jpg|ba[mi]){CODEC}",
    re.IGNORECASE,
)

#: For each kind of label, where versions 3 and 2 keep it.
FEATURE_LABELS = {
    "names": ("features/id", "genes"),
    "symbols": ("features/name", "gene_names"),
    "types": ("features/feature_type",),
}
HDF5_ARRAYS = ("data", "indices", "indptr", "shape")
# A file has one group for each genome, so a root with many members is not one of these.
MOST_GENOMES = 64

LIST_NAME = re.compile("barcode|cell_metadata", re.IGNORECASE)


class SampleFiles(NamedTuple):
    #: The sample's parent folders, and its name, such as the prefix that GEO adds to file names.
    folders: tuple[str, ...]
    name: str
    matrix: Place
    features: Place | None
    barcodes: Place | None
    #: The lists whose file names lack the sample's name.
    borrowed: list[Place]
    #: Kallisto's second list of genes.
    symbols: Place | None
    #: Whether this is a secondary matrix that shares a main matrix's lists.
    is_extra: bool


def _by_sample(names: list[str], pattern: str) -> dict[str, str]:
    """Map each sample name to its first matching file, so features.tsv wins over genes.tsv."""
    found: dict[str, str] = {}
    for name in names:
        if parts := re.fullmatch(pattern + CODEC, name, re.IGNORECASE):
            sample = "_".join(part.strip("_-. ") for part in parts.groupdict().values())
            found.setdefault(sample.strip("_"), name)
    return found


def _closest(name: str, samples: Iterable[str]) -> str | None:
    """Return the longest sample name that is a whole-word prefix of `name`."""
    starts = (k for k in samples if name.startswith(k) and not (k and name[len(k) :][:1].isalnum()))
    return max(starts, key=len, default=None)


def samples_here(
    folder: Place, names: list[str], folders: tuple[str, ...]
) -> Iterator[SampleFiles]:
    barcodes, features = _by_sample(names, BARCODES[0]), _by_sample(names, FEATURES[0])
    # A list with a nonstandard file name applies only to the sample that it names.
    own_barcodes = _by_sample(names, BARCODES[1]) | barcodes
    own_features = _by_sample(names, FEATURES[1]) | features
    usual = _by_sample(names, MATRIX[0])
    others = _by_sample(names, ANY_MATRIX)
    named = usual or {
        k: n for k, n in (others | _by_sample(names, MATRIX[1])).items() if k in own_barcodes
    }

    def sample(
        key: str, matrix: str, lists: Sequence[str | None], own: Container[str | None]
    ) -> SampleFiles:
        symbols = (lists[0] or "").replace(".genes.txt", ".genes.names.txt")
        rows, columns = (folder.child(name) if name else None for name in lists)
        borrowed = [folder.child(name) for name in lists if name and name not in own]
        beside = folder.child(symbols) if symbols != lists[0] and symbols in names else None
        is_extra = bool(named) and matrix not in named.values()
        return SampleFiles(
            folders, key, folder.child(matrix), rows, columns, borrowed, beside, is_extra
        )

    for key, matrix in named.items():
        is_only_pair = len(named) == len(barcodes) == 1 and key not in own_barcodes
        cells = next(iter(barcodes)) if is_only_pair else key
        # Samples often share one feature list, but never use one that belongs to another sample.
        common = [n for k, n in features.items() if k == cells or k not in named | barcodes]
        shared = common[0] if len(common) == 1 else None
        lists = own_features.get(key, shared), own_barcodes.get(cells)
        yield sample(key, matrix, lists, (own_features.get(key), own_barcodes.get(key)))
    # Several matrices may share one pair of lists, as those of spliced and unspliced counts do.
    for key, matrix in others.items():
        of_genes, of_cells = _closest(key, own_features), _closest(key, own_barcodes)
        if of_genes is None or of_cells is None or key in named or matrix in named.values():
            continue
        lists = own_features[of_genes], own_barcodes[of_cells]
        own = lists if of_genes == of_cells else [lists[len(of_cells) > len(of_genes)]]
        yield sample(key, matrix, lists, own)


def _samples(folder: Place, folders: tuple[str, ...] = ()) -> Iterator[SampleFiles]:
    """Yield the samples in a folder or, if it has none, in its subfolders."""
    try:
        names = [name for name in folder.names() if not name.startswith(".")]
    except (NotADirectoryError, FileNotFoundError, PermissionError, NoListingError):
        if folders:
            return
        raise
    found = list(samples_here(folder, names, folders))
    # A matrix without lists counts only directly in the folder that the user named.
    is_named = not folders and not isinstance(folder, ArchivePlace)
    yield from (found := [one for one in found if is_named or one.barcodes or one.features])
    if not found and len(folders) < MOST_DEPTH:
        for name in (name for name in names if not LEAF.fullmatch(name)):
            yield from _samples(folder.child(name), (*folders, name))


def _features(sample: SampleFiles, count: int) -> dict[str, Array]:
    assert sample.features
    kinds = read_list(sample.features, count, of_features=True)
    if sample.symbols:
        kinds["symbols"] = read_list(sample.symbols, count, of_features=False)["names"]
    return kinds


def labels_of(sample: SampleFiles, matrix: Stored) -> Labels:
    """Return a sample's labels. The lists' lengths, or else the file names, give the gene axis."""
    if len(shape := matrix.header.shape) != 2:
        raise FormatError(f"{sample.matrix.basename} is a vector, so the lists cannot name it")
    for place in sample.borrowed:
        log_info(f"{place.name} is used as the labels of {sample.matrix.basename}")
    if bool(sample.features) != bool(sample.barcodes):
        missing = "features" if sample.barcodes else "barcodes"
        log_warning(f"{sample.matrix.name}: no matching list of {missing}, so they have no names")
    names = " ".join(
        one.basename for one in (sample.matrix, sample.features, sample.barcodes) if one
    )
    by_name = next((is_so for words, is_so in ORIENTATIONS if re.search(words, names, re.I)), None)

    def readers(rows_are_cells: bool) -> list[Any]:
        step = -1 if rows_are_cells else 1
        genes, cells = shape[::step]
        return [
            cache(partial(_features, sample, genes)) if sample.features else dict,
            cache(partial(read_list, sample.barcodes, cells, False)) if sample.barcodes else dict,
        ][::step]

    def fit(*lists: Callable[[], object]) -> bool:
        try:
            return all(read() for read in lists)
        except FormatError:
            return False

    likely, other = readers(bool(by_name)), readers(not by_name)
    if not sample.features or not sample.barcodes:
        return LazyLabels(likely)
    # There may be millions of barcodes, so read them only if the genes are inconclusive.
    genes_fit = fit(likely[bool(by_name)])
    if (genes_fit and by_name is not None) or not fit(other[not by_name]) or not fit(*other):
        return LazyLabels(likely)
    if genes_fit and fit(*likely):
        raise FormatError(
            f"{sample.matrix.basename} fits its lists both as genes by cells and as cells by "
            "genes; put genes_x_cells or cells_x_genes in the names of the three files"
        )
    return LazyLabels(other)


def check_join(axis: int | None) -> None:
    if axis is None:
        raise ConversionError(
            "say which axis holds its cells, with axis= (--axis): 1 for 10x's genes by cells, "
            "and 0 for cells by genes"
        )


def _matrix(sample: SampleFiles, probe: Probe) -> Stored:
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
    return replace(matrix, read_labels=partial(labels_of, sample, matrix), check_join=check_join)


def _is_folder(probe: Probe) -> bool:
    return not (probe.root or probe.opened.data) and any(_samples(probe.opened.place))


def _folder_contents(probe: Probe) -> Contents:
    samples = list(_samples(folder := probe.opened.place))
    matrices: dict[str, Stored] = {}
    usual = []
    for sample in samples:
        key = "/".join(filter(None, [*sample.folders, sample.name])) or "matrix"
        matrices[key] = _matrix(sample, probe)
        usual += [] if sample.is_extra else [key]
    main = main_of(matrices, main_of(usual))
    if not isinstance(folder, ArchivePlace):
        return Contents(matrices, main)
    used = {
        place.name
        for s in samples
        for place in (s.matrix, s.features, s.barcodes, s.symbols)
        if place
    }
    top = ArchivePlace(folder.archive)
    others = [path for path in top.archive.data_files() if top.child(path).name not in used]
    return Contents(matrices, main, others.copy, unlisted=archives.text_matrices(folder, probe))


FOLDER = Foreign(
    "10x Genomics",
    (".10x", "_bc_matrix"),
    _is_folder,
    _folder_contents,
    write=tenx_lists.write,
    has_comments=True,
    has_labels=True,
    streams_as=tenx_lists.layout_for,
    owns_folder=tenx_lists.owns_folder,
)


def _genomes(root: Group) -> dict[str, Group]:
    names = root.names()
    groups = {}
    for name in names if len(names) <= MOST_GENOMES else ():
        try:
            group = root.get(name)
            if (
                isinstance(group, Group)
                and group.has("barcodes")
                and has_numbers(group, *HDF5_ARRAYS)
            ):
                groups[name] = group
        except FormatError:
            continue  # An unsupported link; the error is raised if it is read.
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


def _unread_members(root: Group, matrices: Container[str]) -> list[str]:
    kept = {path for paths in FEATURE_LABELS.values() for path in paths}
    features = root.find("matrix/features")
    columns = (
        [f"features/{name}" for name in features.names()] if isinstance(features, Group) else []
    )
    return [name for name in columns if name not in kept] + unknown_members(root, matrices)


def _is_hdf5(probe: Probe) -> bool:
    return bool(probe.root and probe.root.kind == "hdf5" and _genomes(probe.root))


def _hdf5_contents(probe: Probe) -> Contents:
    assert probe.root
    matrices = {
        name: Stored(
            partial(_open_group, group), partial(_group_labels, group), check_join=check_join
        )
        for name, group in _genomes(probe.root).items()
    }
    others = partial(_unread_members, probe.root, matrices)
    return Contents(matrices, main_of(matrices, "matrix"), others)


HDF5 = Foreign("10x Genomics", (), _is_hdf5, _hdf5_contents)


def _sample_beside(place: Place) -> SampleFiles | None:
    try:
        names = parent.names() if (parent := place.parent()) else []
    except OSError:
        return None
    if parent is None or not LIST_NAME.search("/".join(names)):
        return None
    samples = samples_here(parent, [name for name in names if name[0] != "."], ())
    return next(
        (one for one in samples if one.matrix.basename == place.basename and one.barcodes), None
    )


def _lone_contents(probe: Probe) -> Contents:
    """Open a single Matrix Market file, with labels from any lists in the same folder."""
    (matrix,) = matrix_market.FORMAT.open(probe).matrices.values()
    place = probe.opened.place

    @cache
    def labels() -> Labels:
        if (sample := _sample_beside(place)) is None:
            return ()
        try:
            return read_all(labels_of(sample, replace(matrix)))
        except FormatError as error:  # The lists may belong to another matrix.
            log_warning(f"{place.name} gets no names from the lists beside it: {error}")
            return ()

    def check_if_named(axis: int | None) -> None:
        if axis is None and any(labels()):
            check_join(axis)

    return sole(replace(matrix, read_labels=labels, check_join=check_if_named))


MATRIX_MARKET = replace(matrix_market.FORMAT, open=_lone_contents)
