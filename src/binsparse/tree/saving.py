"""Saving a user's object, to a container or in another format."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

from binsparse.adapters.arrays import lazy_of
from binsparse.adapters.tensor import labels_of
from binsparse.containers.base import split_path
from binsparse.errors import ConversionError, OptionError, listing, located, note
from binsparse.formats.base import Foreign, Output
from binsparse.formats.dialects.profiles import DEFAULT
from binsparse.lazy.base import Lazy
from binsparse.lazy.stored import Stored
from binsparse.lazy.stream import Stream
from binsparse.ops.columns import filled
from binsparse.ops.labels import Labels, read_all
from binsparse.tree.objects import array_node, is_nested, node_of
from binsparse.tree.options import SaveOptions
from binsparse.tree.ordering import ordered
from binsparse.tree.targets import Target


def save(
    target: Target,
    obj: object,
    group: str | None,
    options: SaveOptions,
    labels: Any,
    annotations: Any,
) -> None:
    with target.with_scratch(options).call(), located(target.name, group or ""):
        if (is_labelled := labels is not None or annotations is not None) and is_nested(obj):
            keyword = "annotations" if labels is None else "labels"
            raise OptionError(
                f"{keyword}= is for one tensor; a member can be a Tensor with {keyword}"
            )
        if target.format:
            if is_nested(obj) or (source := lazy_of(obj, options.dtype)) is None:
                raise target.needs_container(f"a {type(obj).__name__}")
            found = labels_of(obj, source.header.shape, labels, annotations)
            write_foreign(target, source, found, group, options)
            if any(found) and not target.format.has_labels:
                note(f"{target.name}: {target.format.name} has no place for the labels")
            return
        is_member = is_nested(obj) or bool(split_path(group))
        target.check_profile(options, is_member)
        if is_member and not is_labelled:
            node = node_of(obj, options)
        else:
            node = array_node(obj, options, labels, annotations)
        with target.committing(group, options) as write:
            write(node)


def write_foreign(
    target: Target,
    source: Lazy,
    labels: Labels,
    group: str | None,
    options: SaveOptions,
    let_go: Callable[[], None] = lambda: None,
    beside: Mapping[str, object] | None = None,
) -> None:
    """`let_go` is called once the source has been read, and before the target is replaced."""
    format, place = target.format, target.place
    assert format and format.write and place
    if options.profile is not DEFAULT:
        raise target.needs_container("compat=")
    if options.compression and options.compression.name != "gzip":
        raise options.compression.refusal(format.name)
    if split_path(group) and not format.writes_names:
        raise target.needs_container("group=")
    kept = ["comment"] * format.has_comments
    if lost := [key for key in options.attrs or () if key not in kept]:
        raise target.needs_container(f"attrs {listing(lost)}")
    header, dense_structure = source.header, None
    if options.layout(header).all_dense and options.folds:
        dense_structure, options = options.structure, replace(options, structure=None)
    if format.writes_names and group and place.exists():
        raise ConversionError(
            f"group= keeps the rest of a file, but a variable cannot be added to a {format.name} "
            "file; remove the file or choose another name"
        )
    with target.staged(False, format.owns_folder) as path:
        compress = bool(options.compression)
        labels = read_all(labels) if format.has_labels else ()
        if not format.beside:
            labels = [{kind: filled(one) for kind, one in kinds.items()} for kinds in labels]
        # The options that reshape a tensor are not meant for those beside it.
        stream_of = partial(_stream, format, options=SaveOptions(), whole=None)
        output = Output(
            path, target.name, group, compress, dense_structure, labels, beside or {}, stream_of
        )
        is_whole = not format.streams_as or dense_structure
        whole = f"this {format.name} file is put together" if is_whole else None
        with _stream(format, source, options, whole) as stream:
            format.write(stream, output)
        let_go()
    if lost := [key for key in header.attrs if key not in kept]:
        note(f"{target.name}: {format.name} has no place for the attrs {listing(lost)}")


def _stream(
    format: Foreign, source: Lazy, options: SaveOptions, whole: str | None
) -> AbstractContextManager[Stream]:
    if format.streams_as:
        options = replace(options, format=format.streams_as(options.layout(source.header)))
        if not format.has_structure:
            if options.folds:  # It is verified, though it cannot be stored.
                with ordered(source, options) as verified:
                    source = Stored.of(verified.whole)
            options = replace(options, structure="general")
    return ordered(source, options, whole)
