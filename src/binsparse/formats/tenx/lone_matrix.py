"""A Matrix Market file that is named by itself, but has lists of genes and cells beside it."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache

from binsparse.errors import FormatError, note
from binsparse.formats.base import Contents, Probe, sole
from binsparse.formats.tenx import folder
from binsparse.formats.text import matrix_market
from binsparse.ops.labels import Labels, read_all
from binsparse.storage.places import Place

LIST_NAME = re.compile("barcode|cell_metadata", re.IGNORECASE)


def _sample(place: Place) -> folder.SampleFiles | None:
    try:
        names = parent.names() if (parent := place.parent()) else []
    except OSError:
        return None
    if parent is None or not LIST_NAME.search("/".join(names)):
        return None
    samples = folder.samples_here(parent, [name for name in names if name[0] != "."], ())
    return next(
        (one for one in samples if one.matrix.basename == place.basename and one.barcodes), None
    )


def _contents(probe: Probe) -> Contents:
    (matrix,) = matrix_market.FORMAT.open(probe).matrices.values()
    place = probe.opened.place

    @cache
    def labels() -> Labels:
        if (sample := _sample(place)) is None:
            return ()
        try:
            return read_all(folder.labels_of(sample, replace(matrix)))
        except FormatError as error:  # They may well be another matrix's.
            note(f"{place.name} gets no names from the lists beside it: {error}")
            return ()

    def check_join(axis: int | None) -> None:
        if axis is None and any(labels()):
            folder.check_join(axis)

    return sole(replace(matrix, read_labels=labels, check_join=check_join))


FORMAT = replace(matrix_market.FORMAT, open=_contents)
