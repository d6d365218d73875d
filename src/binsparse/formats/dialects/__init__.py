"""Translation of other writers' descriptors and arrays to the standard form."""

from __future__ import annotations

from typing import NamedTuple

from binsparse.errors import OptionError
from binsparse.formats.dialects import finch, references
from binsparse.formats.dialects.draft import (
    STANDARD,
    Dialect,
    Draft,
    check_arrays,
    normalise_common,
)
from binsparse.model.descriptor import bind
from binsparse.model.raw_tensor import RawTensor

#: The first dialect that recognises a file wins.
DIALECTS = {
    dialect.name: dialect
    for dialect in [
        *finch.DIALECTS,
        *references.CPP,
        *references.C,
        references.PROTOTYPE,
        references.PYPI,
        STANDARD,
    ]
}


class TranslatedTensor(NamedTuple):
    raw: RawTensor
    dialect: str
    #: The version as the file states it.
    version: object
    draft: Draft


def named(name: str) -> Dialect:
    if not isinstance(name, str) or name.lower() not in DIALECTS:
        raise OptionError(f"unknown dialect {name!r}; use one of {', '.join(DIALECTS)}")
    return DIALECTS[name.lower()]


def translate(draft: Draft, dialect: str | None = None) -> TranslatedTensor:
    """Return a draft's tensor without loading its arrays. `dialect` overrides detection."""
    version = draft.descriptor.get("version")
    row = named(dialect) if dialect else next(d for d in DIALECTS.values() if d.recognises(draft))
    row.translate(draft)
    normalise_common(draft)
    raw = bind(draft.descriptor, draft.attrs, draft.find)
    check_arrays(draft, raw)
    return TranslatedTensor(raw, row.name, version, draft)
