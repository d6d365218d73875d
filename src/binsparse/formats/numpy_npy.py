"""NumPy's .npy files."""

from __future__ import annotations

from binsparse.containers import npy
from binsparse.errors import ConversionError
from binsparse.formats.base import Contents, Foreign, Output, Probe, dense_tensor, sole
from binsparse.lazy.stored import Stored
from binsparse.lazy.stream import Stream
from binsparse.ops.reshaping import dense_array


def _contents(probe: Probe) -> Contents:
    dataset = npy.NpyDataset.from_bytes("array", probe.opened.file)
    return sole(Stored(lambda: dense_tensor(dataset)))


def write(stream: Stream, output: Output) -> None:
    if output.compress:
        raise ConversionError(".npy has no compression; use .bsp.h5 or .bsp.npz")
    npy.write_plain(output.path, dense_array(stream.whole))


FORMAT = Foreign(
    "NumPy", (npy.SUFFIX,), lambda probe: probe.opened.head.startswith(npy.MAGIC), _contents, write
)
