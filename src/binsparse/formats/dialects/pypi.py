"""The `binsparse` package on PyPI. Its departures are among those that `standard` forgives."""

from __future__ import annotations

from binsparse.formats.dialects.draft import Dialect, Draft


def _recognises(draft: Draft) -> bool:
    keys = list(draft.descriptor)
    if draft.descriptor.get("version") != "0.1.0":
        return False
    # It sorts the keys of JSON text. In Zarr, only the lack of our checksum shows.
    return not draft.has_checksum() if draft.group.kind == "zarr" else keys == sorted(keys)


DIALECT = Dialect("pypi", _recognises, lambda draft: None)
