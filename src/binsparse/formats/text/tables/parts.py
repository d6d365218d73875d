"""A table in several files: a list of them, or a folder, which may be partitioned."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from urllib.parse import unquote

from binsparse import formats
from binsparse.errors import FormatError, located
from binsparse.formats.base import Catalogue, Foreign, Probe
from binsparse.formats.text.entries import entry_bytes
from binsparse.formats.text.tables import delimited, parquet
from binsparse.formats.text.tables.columns import HOW_TO_CHOOSE
from binsparse.formats.text.tables.table import Reader, Table
from binsparse.runtime import limits
from binsparse.storage.places import Place, PlaceList, natural_order

SUFFIXES = (*parquet.SUFFIXES, *delimited.SUFFIXES)
#: What writers and people leave beside the parts.
NO_PART = re.compile(r"[._]|(readme|licen[sc]e)\b|.*\.(crc|md|json)$", re.IGNORECASE)
#: Spark's, Dask's and pyarrow's parts, and a folder of Hive's for one value of a column.
PART = re.compile(r"part[-.]\d.*|_SUCCESS|_(common_)?metadata|\w+=[^.]*(\.\d+)?")
#: Parquet may hold entries in a tenth of their size.
LIKELY_RATIO = 10


def _files(
    place: Place, keys: dict[str, str], depth: int = 0
) -> Iterator[tuple[Place, dict[str, str], int]]:
    """Each file that is not empty, its partition's keys, and a guess at its entries' size."""
    limits.check_nesting(depth)
    with closing(place.open()) as opened:
        if opened.data:
            if opened.data.size:
                ratio = LIKELY_RATIO if opened.head.startswith(parquet.MAGIC) else 1
                yield place, keys, 2 * ratio * entry_bytes(opened)
            return
    names = place.names()
    for name in names if isinstance(place, PlaceList) else sorted(names, key=natural_order):
        if not NO_PART.match(name):
            child, (key, equals, value) = place.child(name), name.partition("=")
            is_partition = equals and not child.has_suffix(*SUFFIXES)
            own = {unquote(key): unquote(value)} if is_partition else {}
            yield from _files(child, keys | own, depth + 1)


@contextmanager
def _open(
    probe: Probe, place: Place, keys: dict[str, str], wanted: Sequence[str | int] | None
) -> Iterator[Reader]:
    with ExitStack() as stack, located(place.name):
        is_open = place is probe.opened.place
        opened = probe.opened if is_open else stack.enter_context(closing(place.open()))
        own = replace(probe, opened=formats.unwrapped(opened, stack))
        if not own.opened.data:
            raise FormatError("the archive holds several files; unpack it, and name its folder")
        if parquet.FORMAT.recognises(own):
            yield parquet.ParquetReader(own, wanted, keys)
        elif keys and not wanted:
            raise FormatError(
                f"the keys of a partition are columns only in Parquet; {HOW_TO_CHOOSE}"
            )
        else:
            yield delimited.TextReader(own, wanted)


def _catalogue(probe: Probe) -> Catalogue:
    opened = probe.opened
    if opened.data:
        return Table([partial(_open, probe, opened.place, {})], probe.text).catalogue()
    if not (files := [*_files(opened.place, {})]):
        raise FormatError("it holds no part of a table")
    openers = [partial(_open, probe, place, keys) for place, keys, _ in files]
    return Table(openers, probe.text, sum(size for *_, size in files)).catalogue()


def _recognises(probe: Probe) -> bool:
    """Any other folder may as well hold separate matrices."""
    if probe.root or probe.opened.data:
        return False
    place = probe.opened.place
    return place.has_suffix(*SUFFIXES) or any(map(PART.fullmatch, place.names()))


FORMAT = Foreign("a table", (), _recognises, _catalogue)
