"""Saving a user's object, to a container or in another format."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from binsparse import containers
from binsparse.adapters.arrays import raw_of
from binsparse.adapters.request import Blocks, Unsaved, outline_of
from binsparse.adapters.tensor import labels_of
from binsparse.containers.base import split_path
from binsparse.errors import ConversionError, OptionError, listing, located, note
from binsparse.formats.base import Embedded, Foreign, Labels, Output
from binsparse.formats.dialects.profiles import DEFAULT
from binsparse.model.layouts import Layout
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.loading import scan_is_ordered
from binsparse.ops.reshaping import reformat
from binsparse.ops.structure import expand
from binsparse.ops.views import SingleView, View
from binsparse.storage.staging import staging_folder
from binsparse.tree.finding import root_of
from binsparse.tree.objects import array_node, is_nested, node_of
from binsparse.tree.open_file import OpenFile
from binsparse.tree.options import ReadOptions, SaveOptions
from binsparse.tree.preparing import prepare, with_attrs
from binsparse.tree.streaming import (
    is_small,
    must_spill,
    require_room,
    stored_sample,
    write_streamed,
)
from binsparse.tree.targets import Target
from binsparse.tree.tensor_writing import tensor_writer


def save(
    target: Target, obj: object, group: str | None, options: SaveOptions, labels: Any = None
) -> None:
    with target.with_scratch(options).call(), located(target.name, group or ""):
        if labels is not None and is_nested(obj):
            raise OptionError("labels= is for one tensor; a member can be a Tensor with labels")
        if target.format:
            if is_nested(obj) or (source := raw_of(obj, options.dtype)) is None:
                raise target.needs_container(f"a {type(obj).__name__}")
            found = labels_of(obj, source.shape, labels)
            write_foreign(target, source, found, group, options)
            if any(found) and not target.format.has_labels:
                note(f"{target.name}: {target.format.name} has no place for the labels")
            return
        is_member = is_nested(obj) or bool(split_path(group))
        target.check_profile(options, is_member)
        if is_member and labels is None:
            node = node_of(obj, options)
        else:
            node = array_node(obj, options, labels)
        with target.committing(group, options) as write:
            write(node)


def write_foreign(
    target: Target,
    source: Unsaved,
    labels: Labels,
    group: str | None,
    options: SaveOptions,
    let_go: Callable[[], None] = lambda: None,
) -> None:
    """`let_go` is called once the source has been read, and before the target is replaced."""
    format, place = target.format, target.place
    assert format and place
    if options.profile is not DEFAULT:
        raise target.needs_container("compat=")
    if options.compression and options.compression.name != "gzip":
        raise ConversionError(f"{format.name} has no zstd compression; .bsp.h5 and .zarr have")
    if split_path(group) and not format.writes_names:
        raise target.needs_container("group=")
    kept = ["comment"] * format.has_comments
    if lost := [key for key in options.attrs or () if key not in kept]:
        raise target.needs_container(f"attrs {listing(lost)}")
    sample = outline_of(source)
    dense_structure = None
    if options.layout(sample).all_dense and options.folds:
        dense_structure, options = options.structure, replace(options, structure=None)
    if format.writes_names and group and place.exists():
        raise ConversionError(
            f"group= keeps the rest of a file, but a variable cannot be added to a {format.name} "
            "file; remove the file or choose another name"
        )
    with target.staged(False, format.owns_folder) as path:
        compress = bool(options.compression)
        output = Output(path, target.name, group, compress, dense_structure, labels)
        if format.embed:
            format.embed(_embedded(format, source, options), output)
        else:
            assert format.write
            with _as_wanted(format, source, options, path) as raw:
                format.write(raw, output)
        let_go()
    if lost := [key for key in sample.attrs if key not in kept]:
        note(f"{target.name}: {format.name} has no place for the attrs {listing(lost)}")


def _embedded(format: Foreign, source: Unsaved, options: SaveOptions) -> Embedded:
    assert format.streams_as
    if options.folds:
        require_room(outline_of(source), options, "structure= is verified")
        source = prepare(source, options)
    outline = outline_of(source)
    # SciPy copies pointers and indices that differ in type. Where the count is not even roughly
    # known, each is given the narrowest signed type that holds it.
    is_counted = not isinstance(source, Blocks) and not outline.layout.all_dense
    options = replace(
        options,
        format=format.streams_as(options.layout(outline)),
        structure="general",
        iso=False,
        index_dtype=outline.narrowest_signed_type() if is_counted else None,
    )
    return Embedded(stored_sample(outline, options), source.shape, tensor_writer(source, options))


@contextmanager
def _as_wanted(
    format: Foreign, source: Unsaved, options: SaveOptions, draft: Path
) -> Iterator[RawTensor]:
    """The tensor as a format's `write` takes it. A large one stays in some file."""
    outline = outline_of(source)
    is_held = isinstance(source, RawTensor) and source.in_memory and not must_spill(source, options)
    if not format.streams_as or options.folds:
        require_room(outline, options, f"this {format.name} file is put together")
    elif not is_held and (isinstance(source, Blocks) or not is_small(outline, options)):
        options = options if format.has_structure else replace(options, structure="general")
        with _streamable(format.streams_as, source, options, draft) as raw:
            yield raw
        return
    raw = prepare(source, options)
    if format.streams_as and not (raw.structure and format.has_structure):
        raw = reformat(expand(raw), format.streams_as(raw.layout))
    yield raw


@contextmanager
def _streamable(
    streams_as: Callable[[Layout], Layout], source: Unsaved, options: SaveOptions, draft: Path
) -> Iterator[RawTensor]:
    layout = streams_as(options.layout(outline_of(source)))
    options = replace(options, format=layout, compression=None)
    with ExitStack() as closing:
        view = closing.enter_context(source.opened()) if isinstance(source, View) else None
        raw = view.outline if type(view) is SingleView else source
        if isinstance(raw, RawTensor) and options.keeps_arrays(raw) and scan_is_ordered(raw):
            yield with_attrs(raw, options)
            return
        path, container = draft.with_name("sorted"), containers.default()
        if options.scratch:  # A folder that the next such save clears, if this one is killed.
            name = os.path.join(options.scratch, draft.parent.name)
            path = Path(closing.enter_context(staging_folder(name, options.scratch)).draft)
        with container.edit(path, os.fspath(path)) as root:
            write_streamed(source, options, root)
        file = closing.enter_context(OpenFile.open(path, ReadOptions(check="structure")))
        tensor = root_of(file).tensor
        assert tensor
        yield tensor.raw
