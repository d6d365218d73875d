"""What the writers of single-cell formats share."""

from __future__ import annotations

import re
from collections.abc import Mapping

from binsparse.blocks.types import Array
from binsparse.errors import note

BARCODE = re.compile(r"[ACGT]{12}")


def note_if_sideways(
    target: str, genes: Mapping[str, Array], cells: Mapping[str, Array], expected: str
) -> None:
    """10x and AnnData are each other's transpose, and neither's reader would notice a mix-up."""
    has_barcodes = any(BARCODE.search(str(name)) for name in genes.get("names", ())[:1])
    if "symbols" not in genes and ("symbols" in cells or has_barcodes):
        note(
            f"{target}: its readers expect {expected}, and the labels suggest the reverse; "
            "transpose=True (--transpose) swaps the axes"
        )
