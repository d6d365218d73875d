"""Files written by `torch.save`, read only with torch's restricted loader."""

from __future__ import annotations

import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from binsparse.adapters import torch as torch_adapter
from binsparse.blocks.types import TYPES
from binsparse.errors import FormatError, MissingPackageError, decoding, require
from binsparse.formats.base import Contents, Foreign, Probe, main_of
from binsparse.lazy.stored import Stored
from binsparse.model.raw_tensor import RawTensor
from binsparse.runtime import limits
from binsparse.runtime.call import current
from binsparse.runtime.memory import reserve

LEGACY_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
ARCHIVE_START = re.compile(rb"PK\x03\x04.{26}[^/]*/data\.pkl(?!/|\.npy)", re.DOTALL)
# Before this release, `weights_only` could be bypassed.
SAFE_FROM = "2.6"


def _recognises(probe: Probe) -> bool:
    head = probe.opened.head
    return bool(ARCHIVE_START.match(head)) or LEGACY_MAGIC in head[:32]


def _members(
    value: Any, path: tuple[str, ...], seen: set[int]
) -> Iterator[tuple[str, Stored | None]]:
    limits.check_nesting(len(path))
    if torch_adapter.accepts(value):
        yield "/".join(path), Stored(partial(_open, value))
    elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _members(item, (*path, str(key)), seen)
    else:
        yield "/".join(path), None


def _open(tensor: Any) -> RawTensor:
    with decoding("not a valid tensor"):
        if str(tensor.layout) == "torch.strided":  # Strides of zero can claim any size.
            reserve(tensor.numel() * tensor.element_size(), "the tensor")
        # Half precision widens losslessly, so no dtype= is needed.
        return torch_adapter.to_raw(tensor, TYPES["float32"])


def _verify_archive(probe: Probe) -> None:
    """Verify the zip checksums, which torch never checks, and writes as zeros if disabled."""
    with zipfile.ZipFile(probe.opened.file.stream()) as archive:
        members = archive.infolist()
        reserve(sum(member.file_size for member in members), "the torch file")
        if members[0].CRC and (damaged := archive.testzip()):
            raise FormatError(f"member {damaged!r} fails its checksum: the file is damaged")


def _contents(probe: Probe) -> Contents:
    torch = require("torch", "a torch file")
    if torch.__version__ < SAFE_FROM:
        raise MissingPackageError(f"reading a torch file safely needs torch {SAFE_FROM} or later")
    reserve(probe.opened.file.size, "the torch file")
    with decoding("not a valid torch file"):
        if current().checksums and ARCHIVE_START.match(probe.opened.head):
            _verify_archive(probe)
        try:
            saved = torch.load(probe.opened.file.stream(), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise FormatError(
                "torch's weights_only loader refuses it: it is damaged, or holds objects other "
                "than tensors, which are never unpickled"
            ) from None
    found = dict(_members(saved, (), set()))
    matrices = {name: matrix for name, matrix in found.items() if matrix}
    return Contents(matrices, main_of(matrices), [n for n in found if n not in matrices].copy)


FORMAT = Foreign("torch", (".pt", ".pth"), _recognises, _contents)
