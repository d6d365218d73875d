"""Formats that we recognise but do not read, each with advice on converting it."""

from __future__ import annotations

import re

from binsparse.containers.base import Group
from binsparse.errors import FormatError
from binsparse.formats.base import Contents, Foreign, Probe
from binsparse.formats.text import streams

FROM_R = "in R, write the matrix with Matrix::writeMM, or as a 10x folder or .h5ad"
FROM_OCTAVE = "in Octave, write it with save -v7"
#: Matched against the first decompressed bytes.
SIGNATURES = (
    (rb"RD[XAB][1-3]\r?\n", f"R's .RData format, which is not read; {FROM_R}"),
    (
        rb"X\n\0\0\0[\x02\x03]|B\n[\x02\x03]\0\0\0|A\r?\n[23]\r?\n\d{6}\r?\n\d{6}\r?\n",
        f"R's .rds format, which is not read; {FROM_R}",
    ),
    (
        rb"(#.*\n)?# name: .*\n# type: ",
        f"Octave's text format, which is not read; {FROM_OCTAVE}",
    ),
    (rb"Octave-1-[LB]", f"Octave's binary format, which is not read; {FROM_OCTAVE}"),
    (
        rb"#.*\n# GMT .*\d{4}\r?\n# ",
        "NetworkX's adjacency list, which is not read; write the graph with write_edgelist",
    ),
    (rb"ARROW1\0|FEA1", "Arrow's Feather format, which is not read; write the table as Parquet"),
)
#: A fallback for when an unknown compression hides the signature.
R_SUFFIXES = (".rds", ".rda", ".rdata", ".qs", ".qs2")
#: Usual array names in sparse matrices saved by hand with `numpy.savez` or h5py.
SPARSE_ARRAYS = (("indptr", "indices"), ("row", "col"), ("rows", "cols"))


def _what(probe: Probe) -> str | None:
    if not probe.is_plain_file:
        return None
    head = streams.decompressed_head(probe.opened)
    by_name = f"one of R's formats, which are not read; {FROM_R}"
    return next(
        (what for pattern, what in SIGNATURES if re.match(pattern, head)),
        by_name if probe.opened.place.has_suffix(*R_SUFFIXES) and b"\0" in head else None,
    )


def _refuse(probe: Probe) -> Contents:
    raise FormatError(f"this is {_what(probe)}")


def explain_layout(group: Group) -> str | None:
    """Explain why a matrix-like group is not read as a matrix, or return None."""
    if group.has("assays") and group.has("cell.names"):
        return "this is an h5Seurat file, which is not read as a matrix; convert it to .h5ad in R"
    names = {name.lower() for name in group.names()}
    for first, second in SPARSE_ARRAYS:
        # Several matrices in one file are told apart by a prefix, as in adj_indptr.
        prefixes = (name.removesuffix(first) for name in names if name.endswith(first))
        if any(prefix + second in names for prefix in prefixes):
            how = "numpy.savez" if group.kind == "npz" else "hand"
            return (
                f"this looks like a sparse matrix laid out by {how}, and such layouts are not "
                "guessed at; load gives its arrays, from which to build the matrix and save it"
            )
    return None


FORMAT = Foreign("unsupported", (), lambda probe: bool(_what(probe)), _refuse)
