"""Zip archives that hold no .npy file, and would otherwise pass for an npz of empty groups."""

from __future__ import annotations

from binsparse.containers import npy
from binsparse.containers.npz import NpzGroup
from binsparse.errors import FormatError, listing
from binsparse.foreign.base import Catalogue, Foreign, Probe


def _files(probe: Probe) -> list[str]:
    return probe.root.file_names() if isinstance(probe.root, NpzGroup) else []


def _recognises(probe: Probe) -> bool:
    files = _files(probe)
    return bool(files) and not any(name.endswith(npy.SUFFIX) for name in files)


def _catalogue(probe: Probe) -> Catalogue:
    files = _files(probe)
    if any(name.endswith(("zarr.json", ".zgroup", ".zarray")) for name in files):
        raise FormatError("this is a zipped Zarr store; unzip it, and name the folder")
    raise FormatError(f"this is a zip archive of {listing(files, 5)}, not an npz; unzip it first")


FORMAT = Foreign("zip", (), _recognises, _catalogue)
