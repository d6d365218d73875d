"""The `binsparse` package on PyPI. Its departures are among those that `standard` forgives."""

from __future__ import annotations

from binsparse.dialects.draft import Dialect, Draft


def _recognises(draft: Draft) -> bool:
    keys = list(draft.descriptor)
    # It sorts the keys of JSON text; in Zarr it writes `format` after the count.
    sorts = keys == sorted(keys) or draft.comes_before("number_of_stored_values", "format")
    return draft.descriptor.get("version") == "0.1.0" and sorts


DIALECT = Dialect("pypi", _recognises, lambda draft: None)
