"""Text formats through the interfaces that a conversion uses."""

from pathlib import Path

import numpy as np

import binsparse as bsp
from binsparse.adapters.arrays import raw_of
from binsparse.formats.base import Output
from binsparse.model.levels import Element
from binsparse.ops.building import build
from binsparse.ops.loading import read
from binsparse.tree.open_file import OpenFile
from binsparse.tree.options import ReadOptions
from binsparse.tree.targets import Target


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


def load_text(content, name="a.mtx", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return bsp.load(name, **options)


def labels_of(name, **options):
    with OpenFile.open(name, ReadOptions(**options)) as file:
        labels = file.catalogue[1].matrices[""].labels()
    return [{kind: array.tolist() for kind, array in axis.items()} for axis in labels]


def save_with_labels(name, array, labels):
    """Labels of any kind, by axis, as a conversion hands them to a writer."""
    format, raw = Target.of(name, None).format, read(raw_of(array))
    format.write(raw, Output(Path("staged"), name, None, False, labels=labels))
    Path("staged").replace(name)
