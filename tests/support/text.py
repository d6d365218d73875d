"""Text formats through the interfaces that a conversion uses."""

from pathlib import Path

import numpy as np

import binsparse as bsp
from binsparse.adapters.arrays import lazy_of
from binsparse.lazy.stored import header_of
from binsparse.model.levels import Element
from binsparse.ops.building import build
from binsparse.tree.open_file import OpenFile
from binsparse.tree.options import ReadOptions, SaveOptions
from binsparse.tree.saving import write_foreign
from binsparse.tree.targets import Target


def assert_streams_as_it_opens(name, **options):
    """Gives the stream's header and its number of batches."""
    with OpenFile.open(name, ReadOptions(**options)) as file:
        matrix = file.foreign[1].matrices[""]
        batches, header = list(matrix.parse()), header_of(matrix.parse())
        streamed_labels = matrix.read_labels()
        assert matrix.nbytes() > 0
    with OpenFile.open(name, ReadOptions(**options)) as file:
        matrix = file.foreign[1].matrices[""]
        whole = matrix.open()
        np.testing.assert_equal(streamed_labels, matrix.read_labels())
    assert {part.values.dtype for _, part in batches} == {header.dtype}
    coordinates = [np.concatenate(axis) for axis in zip(*(b[0] for b in batches), strict=True)]
    values = np.concatenate([batch.values for batch in batches])
    assert header.count == values.size
    built = build(header, whole.layout, header.shape, coordinates, Element(values))
    for attribute in ("shape", "dtype", "structure", "attrs"):
        assert getattr(built, attribute) == getattr(whole, attribute)
    np.testing.assert_equal(built.coordinates(), whole.coordinates())
    np.testing.assert_array_equal(built.values(), whole.values())
    return header, len(batches)


def load_text(content, name="a.mtx", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return bsp.load(name, **options)


def labels_of(name, **options):
    with OpenFile.open(name, ReadOptions(**options)) as file:
        labels = file.foreign[1].matrices[""].read_labels()
    return [{kind: array.tolist() for kind, array in axis.items()} for axis in labels]


def save_with_labels(name, array, labels):
    """Labels of any kind, by axis, as a conversion hands them to a writer."""
    write_foreign(Target.of(name, None), lazy_of(array), labels, None, SaveOptions())
