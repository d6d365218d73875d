"""Loading a tensor onto a GPU as dense, CSR, CSC or COO arrays, with no whole copy on the host."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from binsparse.adapters.gpu.channels import DeviceDestination, Gpu
from binsparse.adapters.request import Request
from binsparse.blocks.reader import Reader
from binsparse.blocks.types import DType, cast
from binsparse.errors import LimitError
from binsparse.lazy.scanning import Scanner
from binsparse.model.layouts import Layout, coordinate_layout
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.loading import read, read_levels
from binsparse.ops.reshaping import reformat
from binsparse.runtime.sizes import SIZES

#: Those of the channels count from 0.
BATCH_STREAM = -1


@dataclass
class OnDevice:
    #: All dense, CSR, CSC, or coordinates in the order of `layout`'s stored axes.
    layout: Layout
    indices: list[Any]
    values: Any
    #: Whether the entries are known to be sorted in the stored order, without repeats.
    canonical: bool


@contextmanager
def device_memory(gpu: Gpu) -> Iterator[DeviceDestination]:
    """Makes the GPU current, and gives a destination of which an error leaves nothing allocated."""
    with gpu.current():
        destination = DeviceDestination(gpu)
        try:
            yield destination
        except BaseException as error:
            destination.release()
            traceback.clear_frames(error.__traceback__)
            if isinstance(error, gpu.out_of_memory):
                raise LimitError(
                    f"the GPU is out of memory ({error}); load slices with binsparse.open, "
                    "or ask for a narrower dtype="
                ) from None
            raise


def upload(
    raw: RawTensor,
    request: Request,
    destination: DeviceDestination,
    index_dtype: DType,
    arrive_as: Layout | None = None,
) -> OnDevice:
    """Indices are checked on the host before they are sent, so no kernel meets a bad one.

    Where the device cannot reorder the entries, `arrive_as` has the host put them in that order.
    """
    # The host's conversions too would meet bad indices, and only a check finds unsorted ones.
    request = replace(request, check=request.check or "structure")

    def through_host() -> OnDevice:
        ready = reformat(request.read(raw), arrive_as or asked)
        return upload(ready, replace(request, format=None), destination, index_dtype)

    asked, stored = request.layout(raw), raw.layout
    # Only the host adds the entries that a dense level needs, or sheds a dense tensor's zeros.
    if not asked.stores_like(stored) and (stored.all_dense or not asked.ends_sparse):
        return through_host()
    if arrive_as and (raw.structure or not arrive_as.stores_like(stored)):
        return through_host()
    is_direct = stored.all_dense or (
        raw.ndim <= 2 and (stored.is_compressed or stored.is_coordinate)
    )
    if is_direct and not raw.structure:
        if request.is_checked and raw.in_memory and raw.nbytes <= 8 * SIZES.transfer_bytes:
            return _enqueue(replace(request, format=None).read(raw, index_dtype), destination.gpu)
        reader = request.reader(raw, index_dtype, destination)
        arrived = _upload_arrays(raw, reader, destination)
        if not reader.unordered:
            return arrived
        del arrived
        destination.release()
        if arrive_as:
            return through_host()
    return _upload_entries(raw, request, destination, index_dtype)


def _enqueue(raw: RawTensor, gpu: Gpu) -> OnDevice:
    """Upload a batch or a slice beside the caller's queued work, and without a wait.

    It crosses the bus on a stream of our own. The caller's stream then copies it within the
    device, into memory that the caller may free at any time.
    """
    arrays, stream = [*raw.indices, raw.values()], gpu.stream(BATCH_STREAM)
    staged = [gpu.enqueue(array, stream) for array in arrays]
    *indices, values = targets = [gpu.empty(array.size, array.dtype) for array in arrays]
    gpu.follow(stream)
    for source, target in zip(staged, targets, strict=True):
        gpu.assign(source, target)
    stream.wait_event(gpu.record())  # The next upload may reuse the staging memory.
    return OnDevice(raw.layout, indices, values, canonical=True)


def _upload_arrays(raw: RawTensor, reader: Reader, destination: DeviceDestination) -> OnDevice:
    loaded = read_levels(raw, reader)
    values = loaded.element.values
    if raw.element.iso:
        # cuSPARSE takes bare pointers, so the value must really be repeated.
        one, values = values, destination.allocate(raw.count, values.dtype)
        destination.gpu.assign(one.array, values.array)
    indices = [index.array for index in loaded.indices]
    return OnDevice(raw.layout, indices, values.array, reader.check)


def _upload_entries(
    raw: RawTensor, request: Request, destination: DeviceDestination, index_dtype: DType
) -> OnDevice:
    scanner = Scanner(raw)
    if not scanner.seekable:
        # A repeat could be anywhere, and only sorting it all on the host would find it.
        scanner = Scanner(read(raw, Reader()))
    dtype = request.value_type(raw)
    capacity = raw.count * (2 if raw.structure else 1)
    targets = [destination.allocate(capacity, index_dtype) for _ in raw.shape]
    values = destination.allocate(capacity, dtype)
    count = 0
    for coordinates, element in scanner.entries():
        for axis, target in zip(coordinates, targets, strict=True):
            destination.send(axis, target, count)
        if element.iso and element.count:
            one = destination.allocate(1, dtype)
            destination.send(cast(element.values, dtype), one, 0)
            destination.gpu.assign(one.array, values.array[count : count + element.count])
        else:
            destination.send(cast(element.values, dtype)[: element.count], values, count)
        count += element.count
    return OnDevice(
        replace(coordinate_layout(raw.ndim), transpose=raw.layout.transpose).named(),
        [target.array[:count] for target in raw.layout.to_stored(targets)],
        values.array[:count],
        canonical=not raw.structure,
    )
