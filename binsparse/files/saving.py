"""Saving a user's object, to a container or in another format."""

from __future__ import annotations

from dataclasses import replace

from binsparse.adapters.arrays import raw_of
from binsparse.adapters.request import Blocks
from binsparse.containers.base import split_path
from binsparse.dialects.profiles import DEFAULT
from binsparse.errors import ConversionError, listing, located, note
from binsparse.files.objects import ArrayNode, is_nested, node_of
from binsparse.files.options import SaveOptions
from binsparse.files.targets import Target
from binsparse.files.tensor_writing import prepare
from binsparse.foreign.base import Labels, Output
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.reshaping import reformat
from binsparse.ops.structure import expand


def save(target: Target, obj: object, group: str | None, options: SaveOptions) -> None:
    with options.call(), located(target.name, group or ""):
        if target.format:
            if is_nested(obj) or (source := raw_of(obj, options.dtype)) is None:
                raise target.needs_container(f"a {type(obj).__name__}")
            write_foreign(target, source, (), group, options)
            return
        is_member = is_nested(obj) or bool(split_path(group))
        target.check_profile(options, is_member)
        node = node_of(obj, options) if is_member else ArrayNode(obj, options, not target.group)
        with target.committing(group, options) as write:
            write(node)


def write_foreign(
    target: Target,
    source: RawTensor | Blocks,
    labels: Labels,
    group: str | None,
    options: SaveOptions,
) -> None:
    format, place = target.format, target.place
    assert format and format.write and place
    if options.profile is not DEFAULT:
        raise target.needs_container("compat=")
    if options.compression and options.compression.name != "gzip":
        raise ConversionError(f"{format.name} has no zstd compression; .bsp.h5 and .zarr have")
    if split_path(group) and not format.writes_names:
        raise target.needs_container("group=")
    kept = ["comment"] * format.has_comments
    if lost := [key for key in options.attrs or () if key not in kept]:
        raise target.needs_container(f"attrs {listing(lost)}")
    sample = source.sample if isinstance(source, Blocks) else source
    dense_structure = None
    if options.layout(sample).all_dense and options.structure not in (None, "keep", "general"):
        dense_structure, options = options.structure, replace(options, structure=None)
    if format.writes_names and group and place.exists():
        raise ConversionError(
            f"group= keeps the rest of a file, but a variable cannot be added to a {format.name} "
            "file; remove the file or choose another name"
        )
    raw = prepare(source, options)
    if format.streams_as and not (raw.structure and format.has_structure):
        raw = reformat(expand(raw), format.streams_as(raw.layout))
    with place.staged(False, format.owns_folder) as path:
        compress = bool(options.compression)
        format.write(raw, Output(path, target.name, group, compress, dense_structure, labels))
    if lost := [key for key in raw.attrs if key not in kept]:
        note(f"{target.name}: {format.name} has no place for the attrs {listing(lost)}")
