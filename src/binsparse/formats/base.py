"""The interface of non-Binsparse formats, and helpers for their readers and writers."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from binsparse.blocks import types
from binsparse.blocks.reader import NOWHERE, PointerCheck, Reader
from binsparse.blocks.sources import (
    BooleanSource,
    CastSource,
    DecodedSource,
    PrefixSource,
    Source,
    as_source,
    item_at,
)
from binsparse.containers.base import Dataset, Group, complex_fields, read_plain
from binsparse.errors import (
    ConversionError,
    FormatError,
    NoListingError,
    OptionError,
    brief,
    listing,
    log_warning,
)
from binsparse.lazy.base import Lazy
from binsparse.lazy.stored import Stored
from binsparse.lazy.stream import Stream
from binsparse.model.descriptor import parse_shape
from binsparse.model.layouts import (
    NAMED,
    Layout,
    column_major_layout,
    coordinate_layout,
    dense_layout,
)
from binsparse.model.raw_tensor import Header, RawTensor
from binsparse.ops.labels import Labels as Labels
from binsparse.runtime import limits
from binsparse.runtime.memory import Array
from binsparse.storage.places import FolderGuard, Opened

BARCODE = re.compile(r"[ACGT]{12}")

#: The fields of a SuiteSparse problem that become attributes.
PROBLEM_FIELDS = ("name", "title", "id", "date", "author", "ed", "kind", "notes")
#: For each axis, the auxiliary texts that may label it, preferred first.
AXIS_NAMES = (("rowname", "nodename"), ("colname", "nodename"))
#: The names of the axis labels and of a tensor's arrays, which side data cannot have.
RESERVED = re.compile(r"labels|(values|fill_value|indices_\d+|pointers_(to_)?\d+)(_crc32)?")

#: A matrix, or a function that reads the rows of a text.
ProblemPart: TypeAlias = Stored | Callable[[], Array]
#: Returns a problem's attributes, given its matrix's attributes.
Metadata: TypeAlias = Callable[[Mapping[str, Any]], dict[str, object]]


@dataclass(frozen=True)
class TableOptions:
    """The options of `open_table`."""

    square: bool | None = None
    shape: tuple[int | None, ...] | None = None
    ids: str = "auto"
    symmetric: bool = False
    duplicates: str = "sum"

    def __post_init__(self) -> None:
        choices = {
            "ids": ("auto", "positions", "names"),
            "duplicates": ("sum", "last", "error"),
            "square": (None, True, False),
            "symmetric": (True, False),
        }
        for name, allowed in choices.items():
            if (given := getattr(self, name)) not in allowed:
                raise OptionError(f"{name} must be one of {listing(allowed)}, not {given!r}")
        if self.symmetric and self.square is False:
            raise OptionError("symmetric=True conflicts with square=False")
        for size in self.shape or ():
            if size is not None and not (
                isinstance(size, Integral) and 0 <= int(size) <= limits.EXTENT
            ):
                raise OptionError(f"shape must have a size or None for each axis, not {self.shape}")


class TextOptions(Protocol):
    """Read options that resolve ambiguities in a text file."""

    @property
    def index_base(self) -> int | None: ...
    @property
    def table(self) -> TableOptions | None: ...
    @property
    def field(self) -> str | None: ...
    @property
    def symmetry(self) -> str | None: ...
    @property
    def columns(self) -> Sequence[str | int] | None: ...


@dataclass
class Probe:
    opened: Opened
    #: The file as a container, if it is one.
    root: Group | None
    closing: ExitStack
    text: TextOptions

    @property
    def is_plain_file(self) -> bool:
        """Whether the file is neither a container nor a folder."""
        return not self.root and bool(self.opened.data)


@dataclass
class Contents:
    """The root group of a file in another format."""

    matrices: dict[str, Stored]
    #: The name of the default matrix, which is "" if it is unnamed.
    main: str | None = None
    #: Lists the file's other members, which every conversion drops.
    others: Callable[[], list[str]] = list
    #: The main matrix's side data when the whole file is opened, overriding `Stored.beside`:
    #: lazy tensors, arrays, plain values, and dicts of those.
    beside: Callable[[], Mapping[str, object]] | None = None
    #: Side data that is aligned to the matrix's axes, so a transpose would invalidate it.
    by_axis: Container[str] = ()
    #: The matrices that the side data includes.
    carried: Sequence[str] = ()
    #: Matrices that can be asked for by name, but that are not listed.
    unlisted: Mapping[str, Stored] = field(default_factory=dict)
    #: Names to report as not found, even if the container has a placeholder there.
    absent: tuple[str, ...] = ()

    def named(self, name: str) -> Stored:
        return self.matrices.get(name) or self.unlisted[name]


def main_of(matrices: Collection[str], usual: str | None = None) -> str | None:
    """Return the usual name if there is such a matrix, or else the name of the only one."""
    return usual if usual in matrices else next(iter(matrices)) if len(matrices) == 1 else None


def sole(matrix: Stored, others: Callable[[], list[str]] = list) -> Contents:
    """Return the contents of a file that has one matrix, without a name."""
    return Contents({"": matrix}, "", others)


@dataclass(frozen=True)
class Output:
    path: Path
    #: The target's own name, whose suffix may ask for compression.
    name: str
    group: str | None
    compress: bool
    #: For a dense matrix, a symmetry to verify and use.
    dense_structure: str | None = None
    #: Already validated against the shape.
    labels: Labels = ()
    #: Side data listed in `Foreign.beside`: lazy tensors, arrays, plain values and dicts.
    beside: Mapping[str, object] = field(default_factory=dict)
    stream_of: Callable[[Lazy], AbstractContextManager[Stream]] | None = None


@dataclass(frozen=True)
class Foreign:
    """How to detect, open and write a non-Binsparse format."""

    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[Probe], bool]
    open: Callable[[Probe], Contents]
    write: Callable[[Stream, Output], None] | None = None
    #: Whether `group=` names the matrix inside a written file.
    writes_names: bool = False
    has_comments: bool = False
    #: Whether `write` takes labels, and itself warns of any that it cannot store.
    has_labels: bool = False
    #: The side data that `write` can store. If there is any, `write` also accepts categorical
    #: and missing values in labels.
    beside: tuple[str, ...] = ()
    #: Maps the tensor's layout to the one `write` needs. If None, `write` gets `Stream.whole`.
    streams_as: Callable[[Layout], Layout] | None = None
    #: With `streams_as`: whether `write` takes a structured (e.g. symmetric) tensor unexpanded.
    has_structure: bool = False
    #: For folder formats: whether an existing folder is in this format, so may be replaced.
    owns_folder: FolderGuard | None = None


def unknown_members(root: Group, known: Container[str]) -> list[str]:
    """List the members and, with "@" in front, the attributes that a format does not define."""
    names = [f"@{name}" for name in root.attribute_names()]
    with suppress(NoListingError):
        names += root.names()
    return [name for name in names if name not in known]


def first_index(options: TextOptions, default: int = 1) -> int:
    return default if options.index_base is None else options.index_base


def numbers(dataset: Dataset, extra_fields: Sequence[str] | None = None) -> Source:
    """Return a dataset as a flat source, decoding Booleans and complex numbers."""
    if dataset.dtype is not None and complex_fields(dataset.dtype, extra_fields):
        joined = read_plain(dataset, extra_fields)
        return DecodedSource(joined.ravel("F" if dataset.column_major else "C"), dataset.name)
    source = dataset.source()
    return BooleanSource(source) if source.dtype.kind == "b" else source


def with_float32(raw: RawTensor) -> RawTensor:
    """Cast float16 values to float32, since neither Binsparse nor SciPy has float16."""
    if (dtype := types.widened(raw.dtype)) == raw.dtype:
        return raw
    values = CastSource(as_source(raw.element.values, "values"), dtype)
    return raw.with_values(values)


def has_numbers(group: Group, *names: str) -> bool:
    """Return whether all `names` are plain numeric datasets. A dict that we save has none."""
    found = (group.get(name) if group.has(name) else None for name in names)
    return all(
        isinstance(d, Dataset) and d.dtype is not None and d.dtype.kind in "biufc" for d in found
    )


def dense_tensor(dataset: Dataset, extra_fields: Sequence[str] | None = None) -> RawTensor:
    limits.check_rank(ndim := len(dataset.shape))
    layout = column_major_layout(ndim) if dataset.column_major else dense_layout(ndim)
    return RawTensor.of(layout, dataset.shape, [], numbers(dataset, extra_fields))


def shape_of(value: object) -> tuple[int, ...]:
    tolist = getattr(value, "tolist", None)
    return parse_shape(tolist() if tolist else list(value) if isinstance(value, tuple) else value)


def compressed_tensor(
    format: str, shape: Sequence[int], pointers: Source, indices: Source, values: Source
) -> RawTensor:
    """Build SciPy-style CSR or CSC, which may be unsorted or have duplicates or unused space."""
    if len(shape) != 2:
        raise FormatError(f"a {format} matrix has the shape {brief(shape)}")
    if pointers.size and pointers.dtype.kind in "iu" and indices.size == values.size:
        count = item_at(pointers, pointers.size - 1)
        if count != indices.size:  # Overflowed pointers also end too low, so validate them.
            check = PointerCheck(pointers, min(count, indices.size))
            Reader(NOWHERE).read([pointers], None, check)
            check.finish()
            indices, values = PrefixSource(indices, count), PrefixSource(values, count)
    raw = RawTensor.of(NAMED[format], shape, [pointers, indices], values, sums_duplicates=True)
    return with_float32(raw)


def compressed_group(group: Group, format: str, shape: Sequence[int]) -> RawTensor:
    arrays = (numbers(group.dataset(name)) for name in ("indptr", "indices", "data"))
    return compressed_tensor(format, shape, *arrays)


def coordinate_tensor(shape: Sequence[int], indices: Sequence[Any], group: Group) -> RawTensor:
    if len(indices) != len(shape) or not shape:
        raise FormatError(f"the coordinates do not match the shape {list(shape)}")
    values = numbers(group.dataset("data"))
    raw = RawTensor.of(coordinate_layout(len(shape)), shape, indices, values, sums_duplicates=True)
    return with_float32(raw)


def require_zero_fill(raw: RawTensor | Header, kind: str) -> None:
    if raw.fill_or_zero != 0 and not raw.layout.all_dense:
        raise ConversionError(
            f"{kind} cannot hold the fill value {raw.fill}; format='dense' writes it out"
        )


def warn_if_transposed(
    target: str, genes: Mapping[str, Array], cells: Mapping[str, Array], expected: str
) -> None:
    """Warn if genes and cells look swapped, since 10x and AnnData use opposite orientations."""
    has_barcodes = any(BARCODE.search(str(name)) for name in genes.get("names", ())[:1])
    if "symbols" not in genes and ("symbols" in cells or has_barcodes):
        log_warning(
            f"{target}: its readers expect {expected}, and the labels suggest the reverse; "
            "transpose=True (--transpose) swaps the axes"
        )


def axis_names(shape: Sequence[int], text: Callable[[str], Array | None]) -> Labels:
    """Return a SuiteSparse problem's axis labels. `text` reads an auxiliary text, if present."""
    found = []
    for size, names in zip(shape, AXIS_NAMES, strict=False):
        # In a bipartite graph, `nodename` may cover just one side, or both.
        fitting = [rows for rows in map(text, names) if rows is not None and len(rows) == size]
        found.append({"names": fitting[0]} if fitting else {})
    return found


def whole_problem(matrix: Stored, parts: Mapping[str, ProblemPart], metadata: Metadata) -> Stored:
    """Add the rest of a SuiteSparse problem to its matrix: right-hand sides and auxiliary data."""
    texts = {name: cache(part) for name, part in parts.items() if not isinstance(part, Stored)}

    def described(tensor: Any) -> Any:
        return replace(tensor, attrs={**tensor.attrs, **metadata(tensor.attrs)})

    def labels() -> Labels:
        if not any(name in texts for names in AXIS_NAMES for name in names):
            return matrix.read_labels()
        shape = replace(matrix).header.shape
        return axis_names(shape, lambda name: texts[name]() if name in texts else None)

    def beside() -> dict[str, object]:
        members = dict(matrix.beside())
        for name, part in parts.items():
            key = f"aux_{name}" if RESERVED.fullmatch(name) else name
            members[key] = texts[name]() if name in texts else part
        return members

    return replace(matrix.altered(described), read_labels=labels, beside=beside)
