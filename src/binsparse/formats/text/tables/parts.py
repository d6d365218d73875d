"""A table in several files: a list of them, or a folder, which may be partitioned."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from urllib.parse import unquote

import numpy as np

from binsparse import containers, formats
from binsparse.blocks.types import DType
from binsparse.errors import FormatError, OptionError, listing, located
from binsparse.formats.base import Contents, Foreign, Probe
from binsparse.formats.text.body import asked_type, entry_bytes
from binsparse.formats.text.tables import delimited, parquet
from binsparse.formats.text.tables.columns import (
    HOW_TO_CHOOSE,
    INDEX_KEY,
    Choice,
    TableColumn,
    choose,
)
from binsparse.formats.text.tables.rows import Declared, PartReader, Plan, ReplanError, Rows
from binsparse.formats.text.tables.table import Table
from binsparse.runtime import limits
from binsparse.storage.places import Place, PlaceList, natural_order

SUFFIXES = (*parquet.SUFFIXES, *delimited.SUFFIXES)
#: Files that tools and people leave beside the parts, and that are skipped.
NO_PART = re.compile(r"[._]|(readme|licen[sc]e)\b|.*\.(crc|md|json)$", re.IGNORECASE)
#: Part and marker files of Spark, Dask and pyarrow, and Hive's key=value partition folders.
PART = re.compile(r"part[-.]\d.*|_SUCCESS|_(common_)?metadata|\w+=[^.]*(\.\d+)?")
#: Parquet may hold entries in a tenth of their size.
PARQUET_RATIO = 10


def _is_folder(place: Place) -> bool:
    with closing(place.open()) as opened:
        return not opened.data


def _files(
    place: Place, keys: dict[str, str], depth: int = 0
) -> Iterator[tuple[Place, dict[str, str], int]]:
    """Yield each non-empty file, its partition keys, and an estimate of its entries' size."""
    limits.check_nesting(depth)
    with closing(place.open()) as opened:
        if opened.data:
            if opened.data.size:
                ratio = PARQUET_RATIO if opened.head.startswith(parquet.MAGIC) else 1
                yield place, keys, 2 * ratio * entry_bytes(opened)
            return
    names = place.names()
    for name in names if isinstance(place, PlaceList) else sorted(names, key=natural_order):
        child, (key, equals, value) = place.child(name), name.partition("=")
        if equals and not name.startswith(".") and _is_folder(child):
            yield from _files(child, keys | {unquote(key): unquote(value)}, depth + 1)
        elif isinstance(place, PlaceList) or not NO_PART.match(name):
            yield from _files(child, keys, depth + 1)


class _WithKeys(PartReader):
    """A text file in a partition folder. The partition keys act as extra id columns."""

    def __init__(self, text: delimited.TextReader, keys: dict[str, str]) -> None:
        self.text, self.name, self.keys = text, text.name, [*keys.values()]
        self.columns = [
            *text.columns,
            *(
                TableColumn(k, "indices" if INDEX_KEY.fullmatch(v) else "words")
                for k, v in keys.items()
            ),
        ]

    def choose(self) -> tuple[Choice, DType | None, Declared]:
        width = len(self.text.columns)
        keys = listing(column.heading for column in self.columns[width:])
        if not self.text.wanted:
            raise FormatError(f"the partition's keys, {keys}, are columns too; {HOW_TO_CHOOSE}")
        choice = choose(self.columns, self.text.wanted)
        if (choice.value or 0) >= width or min(choice.ids) >= width:
            raise OptionError(f"the partition's keys, {keys}, can only be some of the ids")
        return choice, None if choice.value is None else asked_type(self.text.options), Declared()

    def rows(self, choice: Choice, plan: Plan) -> Iterator[Rows]:
        width, axes = len(self.text.columns), [*enumerate(choice.ids)]
        keys = {axis: self.keys[n - width] for axis, n in axes if n >= width}
        for axis, key in keys.items():
            if key == parquet.NULL_KEY:
                raise FormatError("the key of its partition is missing")
            if not plan.named[axis] and not INDEX_KEY.fullmatch(key):
                if self.text.ids == "positions":
                    raise FormatError(f"the key of its partition, {key!r}, is no index")
                plan.named[axis] = True
                raise ReplanError
        own = [axis for axis, _ in axes if axis not in keys]
        own_plan = Plan([plan.named[axis] for axis in own], plan.dtype)
        try:
            for ids, values in self.text.rows(
                choice._replace(ids=[choice.ids[axis] for axis in own]), own_plan
            ):
                columns, count = dict(zip(own, ids, strict=True)), len(ids[0])
                for axis, key in keys.items():
                    columns[axis] = [key] * count if plan.named[axis] else np.full(count, int(key))
                yield Rows([columns[axis] for axis, _ in axes], values)
        except ReplanError:
            for axis, is_named in zip(own, own_plan.named, strict=True):
                plan.named[axis] = is_named
            raise

    def nbytes(self) -> int:
        return self.text.nbytes()


def _refuse_other_formats(probe: Probe) -> None:
    """Reject other formats: Matrix Market or FROSTT would silently read as the wrong matrix."""
    found = next((format for format in formats.formats() if format.recognises(probe)), None)
    if found and found.name == "unsupported":
        found.open(probe)  # Raises a more specific error.
    if containers.recognise(probe.opened) or found not in (None, delimited.FORMAT):
        raise OptionError(
            f"it holds {found.name if found else 'arrays'}, not a table of entries, so open_table "
            "and its flags are not for it; use load, open or convert"
        )


@contextmanager
def _open(
    probe: Probe,
    place: Place,
    keys: dict[str, str],
    wanted: Sequence[str | int] | None,
    likely_headed: bool,
) -> Iterator[PartReader]:
    with ExitStack() as stack, located(place.name):
        is_open = place is probe.opened.place
        opened = probe.opened if is_open else stack.enter_context(closing(place.open()))
        own = replace(probe, opened=formats.unwrapped(opened, stack))
        if not own.opened.data:
            raise FormatError("the archive holds several files; unpack it, and name its folder")
        if parquet.FORMAT.recognises(own):
            yield parquet.ParquetReader(own, wanted, keys)
            return
        _refuse_other_formats(own)
        text = delimited.TextReader(own, wanted, likely_headed)
        keys = {k: v for k, v in keys.items() if all(k != one.heading for one in text.columns)}
        yield _WithKeys(text, keys) if keys else text


def _contents(probe: Probe) -> Contents:
    opened = probe.opened
    if opened.data:
        return Table([partial(_open, probe, opened.place, {})], probe.text).contents()
    if not (files := [*_files(opened.place, {})]):
        raise FormatError("it holds no part of a table")
    openers = [partial(_open, probe, place, keys) for place, keys, _ in files]
    return Table(openers, probe.text, sum(size for *_, size in files)).contents()


def _recognises(probe: Probe) -> bool:
    """Accept only folders that look like one table, as others may hold separate matrices."""
    if probe.root or probe.opened.data:
        return False
    place = probe.opened.place
    return place.has_suffix(*SUFFIXES) or any(map(PART.fullmatch, place.names()))


FORMAT = Foreign("a table", (), _recognises, _contents)
