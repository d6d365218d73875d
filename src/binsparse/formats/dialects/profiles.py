"""Write profiles (`compat=`), for readers that cannot read the default form."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from binsparse.blocks.types import INT64, DType
from binsparse.errors import ConversionError, OptionError
from binsparse.formats.dialects.draft import VERSION_FORM
from binsparse.formats.dialects.finch import other_convention
from binsparse.model.descriptor import VERSION
from binsparse.model.layouts import Layout
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.reshaping import with_iso
from binsparse.ops.structure import expand


class Profile:
    """The default form, which the PyPI, C and C++ readers accept."""

    version = VERSION
    #: The C reference needs `transpose` even for the natural order.
    states_order = True
    #: How far below its type's maximum the reader needs an index or a pointer to stay.
    index_headroom = 0
    has_structures = True

    def check_options(self, structure: str | None, iso: bool | None) -> None:
        pass

    def check_target(self, name: str, container: str, in_group: bool) -> None:
        pass

    def layout(self, layout: Layout) -> Layout:
        return layout

    def values(self, raw: RawTensor) -> RawTensor:
        return raw

    def index_type(self, dtype: DType, largest: int) -> DType:
        needed = largest + self.index_headroom
        if needed <= np.iinfo(dtype).max or not self.index_headroom:
            return dtype
        return np.min_scalar_type(needed) if dtype.kind == "u" else INT64


class LiteralProfile(Profile):
    """Writes a given specification version, and omits `transpose` unless the layout has one."""

    states_order = False

    def __init__(self, version: str) -> None:
        self.version = version


class FinchProfile(Profile):
    version = "0.1"
    index_headroom = 1  # Finch adds 1 in the array's own type.
    has_structures = False
    SUFFIXES = (".h5", ".hdf5", ".bspnpy")

    def check_options(self, structure: str | None, iso: bool | None) -> None:
        if iso:
            raise ConversionError("compat='finch': Finch cannot read iso values")
        if structure not in (None, "auto", "general"):
            raise ConversionError("compat='finch': Finch cannot read a structure")

    def check_target(self, name: str, container: str, in_group: bool) -> None:
        if in_group:
            raise ConversionError("compat='finch': Finch reads only one tensor, in the root group")
        is_path = not name.startswith("<")
        if container not in ("hdf5", "bspnpy") or (
            is_path and not name.rstrip("/\\").endswith(self.SUFFIXES)
        ):
            raise ConversionError(
                f"compat='finch': Finch reads only {', '.join(self.SUFFIXES)}; use .bsp.h5"
            )

    def layout(self, layout: Layout) -> Layout:
        """Return the layout with an axis order that Finch does not silently misread."""
        if other_convention(layout.order) == layout.order:
            return layout
        # The two conventions agree if the reversed order is its own inverse.
        # Leading axes have priority in keeping their position.
        pairs: dict[int, int] = {}
        for place, axis in zip(reversed(range(layout.ndim)), layout.order, strict=True):
            if place not in pairs and axis not in pairs:
                pairs |= {place: axis, axis: place}
        order = tuple(pairs.get(place, place) for place in reversed(range(layout.ndim)))
        return replace(layout, transpose=order)

    def values(self, raw: RawTensor) -> RawTensor:
        return with_iso(expand(raw), False)


DEFAULT = Profile()


def profile(compat: str | None) -> Profile:
    if compat is None:
        return DEFAULT
    if str(compat).lower() == "finch":
        return FinchProfile()
    if isinstance(compat, str) and VERSION_FORM.fullmatch(compat) and compat.startswith("0."):
        return LiteralProfile(compat)
    raise OptionError(f"compat must be 'finch', a version such as '0.1', or None, not {compat!r}")
