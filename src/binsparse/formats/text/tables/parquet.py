"""Tables of entries in Parquet."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from binsparse.blocks.checksums import verify
from binsparse.blocks.types import Array, signed_type
from binsparse.containers import checksum
from binsparse.errors import FormatError, decoding, require
from binsparse.formats.base import Foreign, Output, Probe
from binsparse.formats.text.printing import as_listed
from binsparse.formats.text.tables import writing
from binsparse.formats.text.tables.columns import Coded, Column, choose
from binsparse.formats.text.tables.table import Part, Table, catalogue
from binsparse.lazy.stream import Stream
from binsparse.model.descriptor import parse_shape
from binsparse.runtime import limits
from binsparse.runtime.call import current

SUFFIXES = (".parquet", ".pq")
#: In the file's metadata: the size of each axis, and its names in order, by column.
AXES_KEY = b"binsparse.axes"
#: Parquet has checksums for its pages, but none for its metadata.
AXES_CHECKSUM_KEY = b"binsparse.axes_crc32"
ROWS_AT_ONCE = 1 << 18
INVALID = "not valid Parquet"


def _packages() -> tuple[Any, Any]:
    return require("pyarrow", "Parquet"), require("pyarrow.parquet", "Parquet")


def _column(heading: str, kind: Any) -> Column:
    types = _packages()[0].types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    if types.is_integer(kind):
        return Column(heading, "indices")
    is_number = types.is_floating(kind) or types.is_boolean(kind) or types.is_decimal(kind)
    return Column(heading, "numbers" if is_number else "words")


def _fields(schema: Any, are_chosen: bool) -> list[tuple[Any, Column]]:
    """Pandas stores its index last and shows it first. Integers without a name are row numbers."""
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    fields = sorted(schema, key=lambda field: are_chosen or field.name not in index)
    unnamed = index if index == ["__index_level_0__"] else ()
    found = [(one, _column("" if one.name in unnamed else one.name, one.type)) for one in fields]
    return [pair for pair in found if pair[1] != Column("", "indices")]


class ParquetTable(Table):
    def __init__(self, probe: Probe) -> None:
        arrow, parquet = _packages()
        with decoding(INVALID):
            self.file = parquet.ParquetFile(
                probe.opened.file.stream(),
                pre_buffer=False,
                buffer_size=1 << 20,
                page_checksum_verification=current().checksums,
            )
            found = _fields(self.file.schema_arrow, bool(probe.text.columns))
        fields, columns = [field for field, _ in found], [column for _, column in found]
        choice, dtype = choose(columns, probe.text.columns, is_edge_list=False), None
        if choice.value is not None:
            field = fields[choice.value]
            if columns[choice.value].has_names:
                raise FormatError(f"column {field.name!r} holds {field.type}, not numbers")
            dtype = _numbers(arrow.nulls(0, field.type)).dtype
        super().__init__(probe, columns, choice, dtype)
        self.headings = [fields[n].name for n in choice.used]
        with decoding(f"the metadata {AXES_KEY.decode()} is not valid"):
            metadata = self.file.metadata.metadata or {}
            declared = json.loads(metadata.get(AXES_KEY, "{}"))
            if AXES_CHECKSUM_KEY in metadata and current().checksums:
                crc, stored = checksum.of_document(declared), int(metadata[AXES_CHECKSUM_KEY])
                verify(f"the metadata {AXES_KEY.decode()}", crc, stored)
            axes = [declared.get(heading, {}) for heading in self.headings[: len(choice.ids)]]
            self.declared_shape = list(parse_shape([axis.get("size", 0) for axis in axes]))
            self.declared_names = [[*map(str, axis.get("names", ()))] for axis in axes]

    def nbytes(self) -> int:
        return int(self.file.metadata.num_rows) * 8 * len(self.headings)

    def parts(self) -> Iterator[Part]:
        done, rank = 0, len(self.named)
        with decoding(INVALID):
            for batch in self.file.iter_batches(
                ROWS_AT_ONCE, columns=self.headings, use_threads=False
            ):
                batch.validate(full=True)
                columns = [batch.column(heading) for heading in self.headings]
                for heading, column in zip(self.headings, columns, strict=True):
                    if column.null_count:
                        row = done + column.is_null().to_numpy(zero_copy_only=False).argmax()
                        raise FormatError(f"row {row}, from 0: column {heading!r} is null")
                ids = [
                    Coded.of_arrow(column.cast("string")) if is_named else _indices(column, done)
                    for column, is_named in zip(columns, self.named, strict=False)
                ]
                values = None if self.dtype is None else _numbers(columns[rank]).copy()
                done += batch.num_rows
                yield Part(ids, values)


def _numbers(column: Any) -> Array:
    types = _packages()[0].types
    column = column.dictionary_decode() if types.is_dictionary(column.type) else column
    column = column.cast("float64") if types.is_decimal(column.type) else column
    array: Array = column.to_numpy(zero_copy_only=False)
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _indices(column: Any, first_row: int) -> Array:
    ids = _numbers(column)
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
            crc = str(checksum.of_document(declared))
            file.add_key_value_metadata({AXES_KEY: metadata, AXES_CHECKSUM_KEY: crc})
        else:  # Readers refuse a footer that is much larger.
            coverage.note_losses(header.shape, output)


def _recognises(probe: Probe) -> bool:
    is_named_so = probe.opened.place.has_suffix(*SUFFIXES) and bool(probe.opened.data)
    return not probe.root and (probe.opened.head.startswith(b"PAR1") or is_named_so)


FORMAT = Foreign(
    "Parquet",
    SUFFIXES,
    _recognises,
    lambda probe: catalogue(ParquetTable(probe)),
    write_stream=write,
    has_labels=True,
    streams_as=as_listed,
)
