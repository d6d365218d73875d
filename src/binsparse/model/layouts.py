"""Layouts, each a stack of level kinds with an axis order, and the structures that they allow."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeGuard, TypeVar

from binsparse.blocks.types import DType
from binsparse.errors import ConversionError, FormatError, OptionError, brief
from binsparse.runtime.caching import cached_property
from binsparse.runtime.limits import check_rank

Item = TypeVar("Item")
FormatLike: TypeAlias = str | Mapping[str, Any]

# A matrix is too sparse for row pointers if it exceeds both limits: rows per entry, and total rows.
MOST_ROWS_PER_ENTRY, FEW_ROWS = 4, 1 << 16
SYMMETRIES = ("symmetric", "hermitian", "skew_symmetric")
STRUCTURES = tuple(f"{symmetry}_{half}" for symmetry in SYMMETRIES for half in ("lower", "upper"))


class LevelKind(NamedTuple):
    sparse: bool
    rank: int = 1


DENSE = LevelKind(sparse=False)
SPARSE = LevelKind(sparse=True)
SPARSE_PAIRS = LevelKind(sparse=True, rank=2)


class LevelArrays(NamedTuple):
    """A level's stored axes and the names of its arrays. A dense level has no arrays."""

    sparse: bool
    axes: slice
    #: None at the root.
    pointers: str | None
    indices: list[str]


@dataclass(frozen=True)
class Layout:
    """A storage format: the levels above the values, and the order of the axes.

    Stored axis k is logical axis `transpose[k]`. The outermost level is called the root, and the
    first stored axis the leading axis.
    """

    levels: tuple[LevelKind, ...]
    transpose: tuple[int, ...] | None = None
    name: str = "custom"

    @cached_property
    def ndim(self) -> int:
        return sum(level.rank for level in self.levels)

    @cached_property
    def order(self) -> tuple[int, ...]:
        return tuple(range(self.ndim)) if self.transpose is None else self.transpose

    @cached_property
    def all_dense(self) -> bool:
        return not any(level.sparse for level in self.levels)

    @property
    def ends_sparse(self) -> bool:
        return bool(self.levels) and self.levels[-1].sparse

    @cached_property
    def is_compressed(self) -> bool:
        """Whether the levels are those of CSR or CSC, whatever the layout is named."""
        return self.levels == (DENSE, SPARSE)

    @property
    def is_coordinate(self) -> bool:
        return len(self.levels) == 1 and self.ends_sparse

    def stores_like(self, other: Layout) -> bool:
        return self.levels == other.levels and self.order == other.order

    def to_stored(self, logical: Sequence[Item]) -> tuple[Item, ...]:
        return tuple(logical if self.transpose is None else map(logical.__getitem__, self.order))

    def to_logical(self, stored: Sequence[Item]) -> tuple[Item, ...]:
        axes = self._stored_axes
        return tuple(stored if self.transpose is None else map(stored.__getitem__, axes))

    @cached_property
    def _stored_axes(self) -> list[int]:
        return [self.order.index(axis) for axis in range(self.ndim)]

    def named(self) -> Layout:
        """Return this layout with its predefined name, or named "custom" if it has none."""
        return _BY_STORAGE.get((self.levels, self.order)) or replace(self, name="custom")

    @cached_property
    def stack(self) -> list[LevelArrays]:
        """The levels, outermost first."""
        found, depth = [], 0
        for is_sparse, rank in self.levels:
            pointers = f"pointers_to_{depth}" if is_sparse and depth else None
            indices = [f"indices_{depth + n}" for n in range(rank)] if is_sparse else []
            found.append(
                LevelArrays(is_sparse, slice(depth, depth := depth + rank), pointers, indices)
            )
        return found

    @cached_property
    def index_arrays(self) -> list[str]:
        """The names of the pointer and index arrays, outermost first."""
        return [name for level in self.stack for name in (level.pointers, *level.indices) if name]

    @cached_property
    def index_numbers(self) -> list[int]:
        """The positions in `index_arrays` of the arrays that hold indices, not pointers."""
        return [n for n, name in enumerate(self.index_arrays) if name.startswith("indices")]


_COLUMNS_FIRST = (1, 0)
# An alias follows its canonical name, so that `Layout.named` finds the canonical one.
NAMED = {
    name: Layout(levels, transpose, name)
    for name, levels, transpose in [
        ("DVEC", (DENSE,), None),
        ("DMATR", (DENSE, DENSE), None),
        ("DMAT", (DENSE, DENSE), None),
        ("DMATC", (DENSE, DENSE), _COLUMNS_FIRST),
        ("CVEC", (SPARSE,), None),
        ("CSR", (DENSE, SPARSE), None),
        ("CSC", (DENSE, SPARSE), _COLUMNS_FIRST),
        ("DCSR", (SPARSE, SPARSE), None),
        ("DCSC", (SPARSE, SPARSE), _COLUMNS_FIRST),
        ("COOR", (SPARSE_PAIRS,), None),
        ("COO", (SPARSE_PAIRS,), None),
        ("COOC", (SPARSE_PAIRS,), _COLUMNS_FIRST),
    ]
}
_BY_STORAGE = {(row.levels, row.order): row for row in reversed(NAMED.values())}


@cache
def dense_layout(ndim: int) -> Layout:
    return Layout((DENSE,) * ndim).named()


def column_major_layout(ndim: int) -> Layout:
    return Layout((DENSE,) * ndim, tuple(reversed(range(ndim)))).named()


@cache
def coordinate_layout(ndim: int) -> Layout:
    return Layout((LevelKind(True, ndim),) if ndim else ()).named()


def layout_for_entries(shape: Sequence[int], count: int) -> Layout:
    """Return CSR, or CSC if the pointers would dwarf the entries, or COO if neither fits."""
    fits = [size <= max(MOST_ROWS_PER_ENTRY * count, FEW_ROWS) for size in shape]
    if len(shape) != 2 or not any(fits):
        return coordinate_layout(len(shape))
    return NAMED["CSR" if fits[0] else "CSC"]


def fiber_layout(ndim: int) -> Layout:
    return Layout((SPARSE,) * ndim).named()


_ANY_RANK: dict[str, Callable[[int], Layout]] = {
    "COO": coordinate_layout,
    "CSF": fiber_layout,
    "DENSE": dense_layout,
}


def is_count(value: object) -> TypeGuard[int]:
    return isinstance(value, int) and not isinstance(value, bool) and value >= 0


def parse_transpose(transpose: object, ndim: int) -> tuple[int, ...]:
    if (
        not isinstance(transpose, list | tuple)
        or not all(map(is_count, transpose))
        or sorted(transpose) != list(range(ndim))
    ):
        raise FormatError(f"transpose {brief(transpose)} is not an order of {ndim} axes")
    return tuple(transpose)


def parse_custom(custom: object) -> Layout:
    """Read the descriptor's `custom` object."""
    if not isinstance(custom, Mapping):
        raise FormatError(f"'custom' must be an object, not {brief(custom)}")
    levels: list[LevelKind] = []
    node = custom.get("level")
    while not (isinstance(node, Mapping) and node.get("level_desc") == "element"):
        if not isinstance(node, Mapping):
            raise FormatError(f"level {len(levels)} must be an object, not {brief(node)}")
        kind, rank = node.get("level_desc"), node.get("rank")
        if kind not in ("dense", "sparse"):
            raise FormatError(f"level {len(levels)} has the unknown level_desc {brief(kind)}")
        if not is_count(rank) or rank < 1:
            raise FormatError(f"level {len(levels)} needs a rank of 1 or more, not {brief(rank)}")
        levels.append(LevelKind(kind == "sparse", rank))
        check_rank(sum(level.rank for level in levels))
        node = node.get("level")
    layout = Layout(tuple(levels))
    if custom.get("transpose") is None:
        return layout
    return replace(layout, transpose=parse_transpose(custom["transpose"], layout.ndim))


def _parse_text(text: str, ndim: int) -> Layout:
    """Parse a format name or levels ("dense,sparse2"), with an optional axis order (":2,0,1")."""
    level = r"(dense|sparse)([1-9]\d?)?"
    kinds, colon, order = "".join(text.lower().split()).partition(":")
    name, is_ordered = kinds.upper(), re.fullmatch(r"\d+(,\d+)*", order)
    if name in _ANY_RANK and (name, ndim) != ("COO", 2):
        layout = _ANY_RANK[name](ndim)
    elif re.fullmatch(rf"{level}(,{level})*", kinds):
        found = re.findall(level, kinds)
        layout = Layout(
            tuple(LevelKind(kind == "sparse", int(rank or 1)) for kind, rank in found)
        ).named()
    else:
        layout = NAMED.get(name, Layout(()))
    if (not layout.ndim and name not in _ANY_RANK) or (colon and not is_ordered):
        raise OptionError(
            f"unknown format {text!r}; use one of {', '.join(NAMED)}, CSF, dense, "
            "or levels such as 'dense,sparse2', perhaps with an order of axes, as in 'CSF:2,0,1'"
        )
    if not colon:
        return layout
    axes = parse_transpose([int(axis) for axis in order.split(",")], layout.ndim)
    if name in NAMED and name != "COO" and axes != layout.order:
        raise OptionError(
            f"format {name} has the order of axes {list(layout.order)}, not {list(axes)}"
        )
    return replace(layout, transpose=axes).named()


def resolve(format: FormatLike, ndim: int) -> Layout:
    """Return the layout that a user's `format=` means for a tensor of `ndim` axes."""
    try:
        layout = _parse_text(format, ndim) if isinstance(format, str) else parse_custom(format)
    except FormatError as error:
        raise OptionError(f"bad format: {error}") from None
    if layout.ndim != ndim:
        raise ConversionError(
            f"format {brief(format)} has {layout.ndim} axes, but the tensor has {ndim}; "
            "'COO', 'CSF' and 'dense' suit any rank"
        )
    return layout


def symmetry_of(structure: str) -> str:
    return structure.rpartition("_")[0]


def parse_structure(name: str) -> str:
    """Normalize a user's structure name. A symmetry alone means its lower triangle."""
    tidy = str(name).strip().lower().replace("-", "_")
    if tidy in SYMMETRIES:
        return f"{tidy}_lower"
    if tidy not in STRUCTURES:
        raise OptionError(f"unknown structure {name!r}; use one of {', '.join(STRUCTURES)}")
    return tidy


def structure_problem(
    structure: object, shape: Sequence[int], dtype: DType, layout: Layout
) -> str | None:
    """Return why a tensor of this shape, type and layout cannot have the structure, or None."""
    if not isinstance(structure, str) or structure not in STRUCTURES:
        return f"unknown structure {brief(structure)}"
    if len(shape) != 2 or shape[0] != shape[1]:
        return f"structure {structure} needs a square matrix, not shape {list(shape)}"
    if not layout.ends_sparse:
        return f"structure {structure} needs a sparse format; a dense level stores both triangles"
    if symmetry_of(structure) == "hermitian" and dtype.kind != "c":
        return f"structure {structure} needs complex values, not {dtype}"
    if symmetry_of(structure) == "skew_symmetric" and dtype.kind in "ub":
        return f"structure {structure} needs signed values, not {dtype}"
    return None
