"""Named arrays and JSON headers in files and folders. Nothing here knows of sparsity."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module

from binsparse.containers.base import Container, Group
from binsparse.storage.places import Opened, Place

#: Each module has a `CONTAINER`, and is imported only if no earlier one matches.
#: The last is the default.
MODULES = ("npz", "bspnpy", "zarr.groups", "hdf5.groups")
#: Libraries whose open groups can be a source or a target, and the module that adopts them.
OPEN_GROUPS = {"h5py": "hdf5.groups", "zarr": "zarr.groups"}


@cache
def _named(module: str) -> Container:
    container: Container = import_module(f"{__name__}.{module}").CONTAINER
    return container


def containers() -> Iterator[Container]:
    return map(_named, MODULES)


def recognise(opened: Opened) -> Container | None:
    return next((container for container in containers() if container.recognises(opened)), None)


def for_target(place: Place) -> Container | None:
    """Return the container that a target's suffix selects, if any."""
    return next((row for row in containers() if place.has_suffix(*row.suffixes)), None)


def default() -> Container:
    return _named(MODULES[-1])


def adopt(source: object) -> tuple[Group, str, bool] | None:
    """Return (group, name for messages, is writable) for an h5py or Zarr group, or else None."""
    for library, module in OPEN_GROUPS.items():
        if isinstance(source, getattr(sys.modules.get(library), "Group", ())):
            adopted: tuple[Group, str, bool] = import_module(f"{__name__}.{module}").adopt(source)
            return adopted
    return None


def written_suffixes() -> str:
    """List each container's main suffix, starting with the default container's."""
    return ", ".join(container.suffixes[0] for container in [*containers()][::-1])
