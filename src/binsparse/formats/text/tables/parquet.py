"""Tables of entries in Parquet."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from binsparse.blocks.checksums import verify
from binsparse.blocks.types import DType, signed_type
from binsparse.containers.headers import document_crc
from binsparse.errors import FormatError, decoding, listing, require
from binsparse.formats.base import Foreign, Output, Probe
from binsparse.formats.text.printing import as_listed
from binsparse.formats.text.tables import writing
from binsparse.formats.text.tables.columns import (
    HOW_TO_CHOOSE,
    INDEX_KEY,
    Choice,
    TableColumn,
    choose,
    could_be_times,
    identifies_row_axis,
)
from binsparse.formats.text.tables.rows import Declared, PartReader, Plan, ReplanError, Rows
from binsparse.formats.text.tables.sniffing import SAMPLE_ROWS, refuse_lookalikes
from binsparse.formats.text.tables.syntax import Row
from binsparse.formats.text.tables.table import of_one_file
from binsparse.lazy.stream import Stream
from binsparse.model.descriptor import parse_shape
from binsparse.runtime import limits
from binsparse.runtime.call import current
from binsparse.runtime.memory import Array

SUFFIXES = (".parquet", ".pq")
#: The metadata key that maps each id column to its axis's size and ordered names.
AXES_KEY = b"binsparse.axes"
#: Parquet has checksums for its pages, but none for its metadata.
AXES_CHECKSUM_KEY = b"binsparse.axes_crc32"
ROWS_AT_ONCE = 1 << 18
MAGIC = b"PAR1"
#: The partition value that Hive writes for null.
NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
INVALID = "not valid Parquet"


def _packages() -> tuple[Any, Any]:
    return require("pyarrow", "Parquet"), require("pyarrow.parquet", "Parquet")


def _column(heading: str, sample: Any, is_key: bool) -> TableColumn:
    types, kind = _packages()[0].types, sample.type
    kind = kind.value_type if types.is_dictionary(kind) else kind
    if not (
        types.is_integer(kind)
        or types.is_floating(kind)
        or types.is_boolean(kind)
        or types.is_decimal(kind)
    ):
        return TableColumn(heading, "words")
    is_other = is_key or could_be_times([float(n) for n in sample.drop_null().to_pylist()])
    return TableColumn(heading, "indices" if types.is_integer(kind) else "numbers", is_other)


class ParquetReader(PartReader):
    def __init__(
        self, probe: Probe, wanted: Sequence[str | int] | None, keys: Mapping[str, str]
    ) -> None:
        """Open the file and sample its rows. `keys` are the columns given by partition folders."""
        self.probe, self.wanted, self.name = probe, wanted, probe.opened.place.name
        parquet = _packages()[1]
        with decoding(INVALID):
            self.file = parquet.ParquetFile(
                probe.opened.file.stream(),
                pre_buffer=False,
                buffer_size=1 << 20,
                page_checksum_verification=current().checksums,
            )
            schema = self.file.schema_arrow
            # Pandas stores its index last but shows it first. A RangeIndex is only metadata.
            index = (schema.pandas_metadata or {}).get("index_columns", ())
            self.ranges = {
                one["name"]: one for one in index if isinstance(one, dict) and one["name"]
            }
            self.keys = {key: value for key, value in keys.items() if key not in schema.names}
            first = [*self.ranges, *(name for name in index if isinstance(name, str))]
            stored = (
                schema.names if wanted else [name for name in schema.names if name not in first]
            )
            self.headings = [
                *dict.fromkeys([*(() if wanted else first), *stored, *self.ranges, *self.keys])
            ]
            rows = next(self.file.iter_batches(SAMPLE_ROWS), None) or schema.empty_table()
            self.sample = {name: self._column(rows, name, 0) for name in self.headings}
        unnamed = index if index == ["__index_level_0__"] else ()
        columns = {
            name: _column("" if name in unnamed else name, own, name in self.keys)
            for name, own in self.sample.items()
        }
        # An unnamed integer index only numbers the rows, so drop it.
        columns = {
            name: column for name, column in columns.items() if column[:2] != ("", "indices")
        }
        self.headings, self.columns = [*columns], [*columns.values()]

    def _column(self, rows: Any, name: str, first: int) -> Any:
        arrow = _packages()[0]
        if (steps := self.ranges.get(name)) is not None:
            return arrow.array(
                steps["start"] + steps["step"] * np.arange(first, first + rows.num_rows)
            )
        if (key := self.keys.get(name)) is None:
            column = rows.column(name)
            return column.combine_chunks() if isinstance(column, arrow.ChunkedArray) else column
        if key == NULL_KEY:
            return arrow.nulls(rows.num_rows, arrow.int64())
        return arrow.repeat(int(key) if INDEX_KEY.fullmatch(key) else key, rows.num_rows)

    def choose(self) -> tuple[Choice, DType | None, Declared]:
        choice, dtype = choose(self.columns, self.wanted), None
        headings = [self.headings[n] for n in choice.used]
        keys = [heading for heading in headings if heading in self.keys]
        if keys and not self.wanted and not identifies_row_axis(headings):
            raise FormatError(
                f"the partition's key {keys[0]!r} has lost its place among the columns "
                f"{listing(self.headings)}; {HOW_TO_CHOOSE}"
            )
        if choice.value is not None:
            dtype = self._values(self.sample[headings[-1]][:0], choice.value).dtype
        if not self.wanted and len(choice.ids) == 2:
            fields = zip(*(self.sample[name].to_pylist() for name in self.headings), strict=True)
            rows = [Row(number, [*map(str, row)]) for number, row in enumerate(fields)]
            refuse_lookalikes(
                self.columns, rows, choice, self.name, True, bool(self.probe.text.table)
            )
        return choice, dtype, self.axes(choice)

    def axes(self, choice: Choice) -> Declared:
        with decoding(f"the metadata {AXES_KEY.decode()} is not valid"):
            metadata = self.file.metadata.metadata or {}
            declared = json.loads(metadata.get(AXES_KEY, "{}"))
            if AXES_CHECKSUM_KEY in metadata and current().checksums:
                crc, stored = document_crc(declared), int(metadata[AXES_CHECKSUM_KEY])
                verify(f"the metadata {AXES_KEY.decode()}", crc, stored)
            axes = [declared.get(self.headings[n], {}) for n in choice.ids]
            shape = parse_shape([axis.get("size", 0) for axis in axes]) if any(axes) else ()
            names = [[*map(str, axis.get("names", ()))] for axis in axes]
        return Declared(shape=shape, names=names)

    def nbytes(self) -> int:
        return int(self.file.metadata.num_rows) * 8 * min(len(self.headings), 4)

    def _values(self, column: Any, number: int) -> Array:
        if self.columns[number].has_names:
            raise FormatError(f"column {self.headings[number]!r} holds {column.type}, not numbers")
        return _numbers(column)

    def rows(self, choice: Choice, plan: Plan) -> Iterator[Rows]:
        may_change = not self.probe.text.table or self.probe.text.table.ids == "auto"
        for axis, number in enumerate(choice.ids):
            if (
                may_change
                and self.columns[number].has_names
                and not plan.named[axis]
                and self.file.metadata.num_rows
            ):
                plan.named[axis] = True
                raise ReplanError
        headings, done = [self.headings[n] for n in choice.used], 0
        stored = [name for name in headings if name not in self.ranges and name not in self.keys]
        with decoding(INVALID):
            batches = self.file.iter_batches(
                ROWS_AT_ONCE, columns=stored, use_threads=current().threads != 1
            )
        while True:
            with decoding(INVALID):
                if (batch := next(batches, None)) is None:
                    return
                batch.validate(full=True)
                columns = [self._column(batch, name, done) for name in headings]
            for heading, column in zip(headings, columns, strict=True):
                if column.null_count:
                    row = done + column.is_null().to_numpy(zero_copy_only=False).argmax()
                    raise FormatError(f"row {row}, from 0: column {heading!r} is null")
            with decoding("the ids are neither names nor indices"):
                ids = [
                    column.cast("string") if is_named else _indices(column, done)
                    for column, is_named in zip(columns, plan.named, strict=False)
                ]
            values = None
            if choice.value is not None and plan.dtype is not None:
                values = self._values(columns[-1], choice.value)
                if (common := np.result_type(values.dtype, plan.dtype)) != plan.dtype:
                    plan.dtype = common
                    raise ReplanError
                values = values.astype(common)
            done += batch.num_rows
            yield Rows(ids, values)


def _numbers(column: Any) -> Array:
    types = _packages()[0].types
    column = column.dictionary_decode() if types.is_dictionary(column.type) else column
    column = column.cast("float64") if types.is_decimal(column.type) else column
    array: Array = column.to_numpy(zero_copy_only=False)
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _indices(column: Any, first_row: int) -> Array:
    ids = _numbers(column)
    ids = column.cast("string").cast("int64").to_numpy() if ids.dtype.kind not in "biuf" else ids
    if ids.dtype.kind != "f":
        is_index = (ids >= 0) & (ids < limits.EXTENT) if ids.itemsize == 8 else ids >= 0
    else:
        is_index = (ids >= 0) & (ids < 2.0**53) & (ids == np.floor(ids))
    if not is_index.all():
        row = int(is_index.argmin())
        raise FormatError(
            f"row {first_row + row}, from 0: the id {ids[row]} is not a whole number "
            "from 0 to 2^63 - 2"
        )
    return ids.astype(signed_type(int(ids.max(initial=0)) + 1))


def write(stream: Stream, output: Output) -> None:
    (arrow, parquet), header = _packages(), stream.header
    axes = writing.axes_of(header, output, "Parquet")
    with decoding("a name cannot be written"):
        names = [None if axis.names is None else arrow.array(axis.names, "string") for axis in axes]
    types = [arrow.int64() if known is None else known.type for known in names]
    types.append(arrow.from_numpy_dtype(header.dtype))
    schema = arrow.schema(zip([*(axis.heading for axis in axes), "value"], types, strict=True))
    declared = {
        axis.heading: {"size": size} | ({} if axis.names is None else {"names": axis.names})
        for axis, size in zip(axes, header.shape, strict=True)
    }
    metadata, coverage = json.dumps(declared), writing.Coverage(axes)
    with parquet.ParquetWriter(
        output.path,
        schema,
        compression="gzip" if output.compress else "snappy",
        write_page_checksum=True,
    ) as file:
        for coordinates, values in coverage.watch(writing.listed_entries(stream)):
            ids = [
                indices.astype(np.int64) if known is None else known.take(indices)
                for indices, known in zip(coordinates, names, strict=True)
            ]
            file.write_table(arrow.table([*ids, np.ascontiguousarray(values)], schema=schema))
        if len(metadata) <= limits.DESCRIPTOR_BYTES:
            crc = str(document_crc(declared))
            file.add_key_value_metadata({AXES_KEY: metadata, AXES_CHECKSUM_KEY: crc})
        else:  # Readers refuse a footer that is much larger.
            coverage.warn_of_losses(header.shape, output)


def _recognises(probe: Probe) -> bool:
    is_named_so = probe.opened.place.has_suffix(*SUFFIXES) and bool(probe.opened.data)
    return not probe.root and (probe.opened.head.startswith(MAGIC) or is_named_so)


FORMAT = Foreign(
    "Parquet",
    SUFFIXES,
    _recognises,
    lambda probe: of_one_file(ParquetReader(probe, probe.text.columns, {}), probe.text),
    write=write,
    has_labels=True,
    streams_as=as_listed,
)
