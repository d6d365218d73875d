"""Writing LIBSVM text."""

from __future__ import annotations

from functools import partial
from itertools import pairwise

import numpy as np

from binsparse.blocks.types import Array
from binsparse.errors import ConversionError, note
from binsparse.formats.base import Output, require_zero_fill
from binsparse.formats.text import printing, streams
from binsparse.formats.text.exactness import require_exact_in_floats
from binsparse.kernels.printing import print_entries
from binsparse.model.layouts import NAMED, Layout
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.indexing import leading_blocks
from binsparse.runtime.sizes import SIZES
from binsparse.runtime.threads import ordered_map

AS_PAIRS = bytes.maketrans(b" \n", b": ")


def by_rows(layout: Layout) -> Layout:
    return NAMED["CSR"] if layout.ndim == 2 else layout


def _heads(targets: Array, queries: Array | None) -> list[bytes]:
    heads = printing.spelled(targets)
    if queries is None:
        return heads
    return [*map(b" qid:".join, zip(heads, printing.spelled(queries), strict=True))]


def _lines(block: RawTensor, targets: Array, queries: Array | None, span: tuple[int, int]) -> bytes:
    rows, (pointers, indices) = slice(*span), block.indices
    pointers = pointers[span[0] : span[1] + 1].astype(np.int64)
    part = slice(pointers[0], pointers[-1])
    values = printing.printable(np.broadcast_to(block.element.values, block.count)[part])
    text = bytes(print_entries([indices[part].astype(np.int64)], values.copy(), base=1))
    # With the text moved on by one byte, each pair starts with the blank before it.
    starts = np.r_[0, np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1]
    pairs, cuts = b" " + text.translate(AS_PAIRS), starts[pointers - pointers[0]].tolist()
    heads = _heads(targets[rows], None if queries is None else queries[rows])
    lines = zip(heads, pairwise(cuts), strict=True)
    return b"".join([head + pairs[start:stop] + b"\n" for head, (start, stop) in lines])


def write(raw: RawTensor, output: Output) -> None:
    if raw.ndim != 2 or raw.dtype.kind == "c" or not raw.shape[0]:
        raise ConversionError("LIBSVM text holds only a matrix of real numbers, with a row or more")
    require_zero_fill(raw, "LIBSVM text")
    require_exact_in_floats(raw, "LIBSVM text")
    labels = output.labels[0] if output.labels else {}
    kept = {
        kind: labels[kind]
        for kind, types in (("targets", "biuf"), ("queries", "iu"))
        if kind in labels and labels[kind].dtype.kind in types
    }
    printing.note_lost_labels(output, "LIBSVM", [kept, ()])
    if "targets" not in kept:
        note(f"{output.name}: the rows have no targets, so each is given 0", is_loss=False)
    targets, queries = kept.get("targets", np.broadcast_to(0, raw.shape[0])), kept.get("queries")
    width = 0
    with streams.writing(output) as file:
        for start, block in leading_blocks(raw):
            pointers, indices = block.indices
            width = max(width, int(indices.max()) + 1 if indices.size else 0)
            marks = pointers.searchsorted(np.arange(0, block.count, SIZES.print_entries))
            cuts = sorted({0, *marks.tolist(), block.shape[0]})
            own = targets[start:], None if queries is None else queries[start:]
            pad = start + block.shape[0] == raw.shape[0] and width < raw.shape[1]
            last = cuts.pop() if pad else None
            file.writelines(ordered_map(partial(_lines, block, *own), pairwise(cuts)))
            if last is not None:
                # Every reader takes the width from the largest index.
                file.write(_lines(block, *own, (cuts[-1], last))[:-1] + b" %d:0\n" % raw.shape[1])
                note(f"{output.name}: a zero in the last column keeps the shape", is_loss=False)
