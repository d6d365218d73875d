"""Reading a text file through `Matrix.stream`, as a conversion in little memory does."""

import numpy as np

from binsparse.files.open_file import OpenFile
from binsparse.files.options import ReadOptions
from binsparse.model.levels import Element
from binsparse.ops.building import build


def assert_streams_as_it_opens(name, **options):
    """Gives the stream's outline and its number of batches."""
    batches = []
    with OpenFile.open(name, ReadOptions(**options)) as file:
        matrix = file.catalogue[1].matrices[""]
        outline = matrix.stream(lambda *batch: batches.append(batch))
        streamed_labels = matrix.labels()
        assert matrix.nbytes() > 0
    with OpenFile.open(name, ReadOptions(**options)) as file:
        matrix = file.catalogue[1].matrices[""]
        whole = matrix.open()
        np.testing.assert_equal(streamed_labels, matrix.labels())
    assert {(part.values.dtype, part.iso) for _, part in batches} == {
        (outline.dtype, outline.element.iso)
    }
    coordinates = [np.concatenate(axis) for axis in zip(*(b[0] for b in batches), strict=True)]
    values = np.concatenate([np.broadcast_to(part.values, part.count) for _, part in batches])
    assert outline.count == values.size
    built = build(outline, outline.layout, outline.shape, coordinates, Element(values))
    for attribute in ("shape", "dtype", "structure", "attrs"):
        assert getattr(built, attribute) == getattr(whole, attribute)
    np.testing.assert_equal(built.coordinates(), whole.coordinates())
    np.testing.assert_array_equal(built.values(), whole.values())
    return outline, len(batches)
