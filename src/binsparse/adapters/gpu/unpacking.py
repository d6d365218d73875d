"""Sending a large compressed matrix to CuPy as it is stored, to be unpacked and checked there.

The host's cores cannot check as fast as a bus carries. Any doubt leaves the verdict to the host.
"""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from binsparse.adapters.gpu.channels import DeviceDestination
from binsparse.adapters.gpu.upload import OnDevice
from binsparse.blocks.checks import PointerCheck
from binsparse.blocks.checksums import Verified
from binsparse.blocks.reader import Reader, same_width
from binsparse.blocks.sources import Source
from binsparse.blocks.types import DType
from binsparse.containers.arrays import ContiguousSource
from binsparse.containers.hdf5.packed_blocks import PackedBlocks
from binsparse.kernels.packing import BLOCK
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.loading import check_sizes
from binsparse.runtime.call import current
from binsparse.runtime.sizes import SIZES

#: In a block of threads. The kernels count on it.
THREADS, WARP = 256, 32
WORDS = {4: "unsigned int", 8: "unsigned long long"}
#: How far past its last run the unpacking may read. The tables of checksums follow in our files.
SLACK_BYTES = 16


@cache
def _module(cupy: Any) -> Any:
    names = [f"{name}<{word}>" for name in ("unpack", "inspect") for word in WORDS.values()]
    code = Path(__file__).with_name("kernels.cu").read_text("utf-8")
    module = cupy.RawModule(code=code, options=("-std=c++17",), name_expressions=[*names, "verify"])
    try:
        module.compile()
    except Exception:  # CuPy can be installed without its compiler, and fails in many ways then.
        return None
    return module


class _Kernels:
    def __init__(self, cupy: Any) -> None:
        self.cupy, self.failed = cupy, cupy.zeros(1, np.uint32)

    def run(self, name: str, threads: int, *arguments: Any) -> None:
        typed = [np.uint64(one) if isinstance(one, int) else one for one in arguments]
        kernel = _module(self.cupy).get_function(name)
        kernel((-(-threads // THREADS),), (THREADS,), (*typed, self.failed))


def _stored(source: Source) -> Source:
    return source.base if isinstance(source, Verified) else source


def _unpacked(
    kernels: _Kernels, sources: list[Any], destination: DeviceDestination
) -> list[Any] | None:
    bounds = [source.block_bounds() for source in sources]
    start, stop = min(int(own.min()) for own in bounds), max(int(own.max()) for own in bounds)
    if stop - start > 2 * sum(int(np.diff(own).sum()) for own in bounds):
        return None  # Other arrays lie between the chunks.
    if (stop := stop + SLACK_BYTES) > (data := sources[0].data).size:
        return None
    stored = ContiguousSource("the chunks", np.dtype(np.uint8), stop - start, data, start)
    (packed,) = Reader(destination).read([stored], None, None)
    arrays = [destination.allocate(source.size, source.dtype).array for source in sources]
    for array, own in zip(arrays, bounds, strict=True):
        arguments = packed.array, kernels.cupy.asarray(own - start), array, array.size
        kernels.run(f"unpack<{WORDS[array.itemsize]}>", WARP * len(own), *arguments)
    return arrays


def upload_stored(
    cupy: Any, raw: RawTensor, destination: DeviceDestination, index_dtype: DType, dtype: DType
) -> OnDevice | None:
    """None unless the matrix is plain or packed, needs no cast, and turns out valid and sorted."""
    if not raw.layout.is_compressed or raw.structure or raw.element.iso or raw.in_memory:
        return None
    pointers, *sources = raw.arrays.values()
    stored = [*map(_stored, sources)]
    is_packed = all(isinstance(one, PackedBlocks) and not one.chunk_items % BLOCK for one in stored)
    if not (is_packed or all(isinstance(one, ContiguousSource) for one in stored)):
        return None
    if (
        not same_width(stored[0].dtype, index_dtype)
        or stored[1].dtype != dtype
        or dtype.itemsize not in WORDS
    ):
        return None
    verified = [one for one in sources if isinstance(one, Verified) and current().checksums]
    if raw.count * dtype.itemsize < SIZES.device_check_bytes or not _module(cupy):
        return None
    tables = {one: one.table_of_blocks() for one in verified}
    if any(table is None or table[0] % 4 for table in tables.values()):
        return None
    check_sizes(raw)
    reader, check = Reader(destination), PointerCheck(pointers, raw.count)
    (on_device,) = reader.read([pointers], index_dtype, check)
    check.finish()
    kernels = _Kernels(cupy)
    if is_packed:
        arrays = _unpacked(kernels, stored, destination)
    else:
        arrays = [reader.read([one], None, None)[0].array for one in stored]
    if arrays is None:
        return None
    for source, array in zip(sources, arrays, strict=True):
        if (table := tables.get(source)) is not None:
            step = int(table[0]) * array.itemsize // 4
            kernels.run(
                "verify", table.size - 1, array, array.nbytes // 4, step, cupy.asarray(table)
            )
    (height, width), indices = raw.stored_shape, arrays[0].view(index_dtype)
    arguments = indices, raw.count, width, on_device.array, height
    kernels.run(f"inspect<{WORDS[indices.itemsize]}>", raw.count, *arguments)
    if kernels.failed.item():
        return None
    return OnDevice(raw.layout, [on_device.array, indices], arrays[1], canonical=True)
