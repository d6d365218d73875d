"""Refusing a save that would replace its own source by less than that holds."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from binsparse.containers.base import split_path
from binsparse.errors import ConversionError, FormatError, NotFoundError, listing
from binsparse.ops.labels import NAMES
from binsparse.runtime.memory import Array
from binsparse.storage.places import LocalPlace, Place
from binsparse.tree.finding import find
from binsparse.tree.labels import LABELS, parse_member
from binsparse.tree.nodes import Node
from binsparse.tree.open_file import OpenFile
from binsparse.tree.options import ReadOptions
from binsparse.tree.stored import (
    CycleGuard,
    FileGroup,
    StoredGroup,
    StoredNode,
    StoredTensor,
)

#: Something that a file holds: its path, and for the names of a tensor's axes, those names.
Item = tuple[str, Array | None]


def refuse_loss(
    target: Place,
    draft: Path,
    group: str | None,
    sources: Mapping[tuple[str, tuple[str, ...]], ReadOptions],
) -> None:
    """Raise if `group` of the target was read for the draft, and holds more than the draft's."""
    names = tuple(split_path(group))
    read = (
        options
        for (location, path), options in sources.items()
        if f"{location}{os.sep}".startswith(f"{target.location()}{os.sep}")
        and path[: len(names)] == names
    )
    if (options := next(read, None)) is None:
        return
    options = replace(options, progress=False)
    with (
        OpenFile.open(target, options) as old_file,
        OpenFile.open(LocalPlace(draft, target.name), ReadOptions()) as new_file,
    ):
        try:
            old = find(old_file, group)
        except NotFoundError:
            return
        new = find(new_file, group)
        lost = _lost(old, new) and _lost(_sole_member(old), _sole_member(new))
    if lost:
        raise ConversionError(
            f"it is also the source, and would lose {listing(lost)}; save under another name"
        )


def _lost(old: Node, new: Node) -> list[str]:
    kept = dict(_contents(new, "", CycleGuard()))
    lost = []
    for path, names in _contents(old, "", CycleGuard()):
        if path not in kept:
            lost.append(path)
        elif names is not None and (others := kept[path]) is not None:
            known = set(others.tolist())
            lost += [name for name in names.tolist() if name not in known]
    if not lost and isinstance(old.tensor, StoredTensor) and isinstance(new.tensor, StoredTensor):
        before, after = old.tensor.header.shape, new.tensor.header.shape
        if len(before) == len(after) and any(map(operator.gt, sorted(before), sorted(after))):
            lost.append(f"part of the shape {before}")
    return lost


def _sole_member(node: Node) -> Node:
    """A group of just one matrix stands for it, as it does on reading."""
    if isinstance(node, StoredGroup) and not node.tensor and not _attributes(node):
        if len(keys := node.keys()) == 1:
            return node.child(keys[0])
    return node


def _attributes(node: StoredNode) -> list[str]:
    return [*node.attribute_names(), *(node.attrs if isinstance(node, FileGroup) else ())]


def _contents(node: Node, path: str, guard: CycleGuard) -> Iterator[Item]:
    if not isinstance(node, StoredNode):
        return
    yield from ((f"{path}@{name}", None) for name in _attributes(node))
    group = node.resolve()
    yield from ((f"{path}{key}", None) for key in node.passed_over(group))
    if not isinstance(group, FileGroup):
        return
    if tensor := group.tensor:
        yield from _tensor_contents(tensor, path)
    with guard.entering(group):
        for key in group.keys():
            child = group.child(key)
            if key == LABELS and tensor and isinstance(child, FileGroup):
                ndim = tensor.header.ndim  # The tensor's own labels are listed by kind.
                own = (name for name in child.keys() if not parse_member(name, ndim))
                yield from ((f"{path}{key}/{name}", None) for name in own)
            else:
                yield f"{path}{key}", None
                yield from _contents(child, f"{path}{key}/", guard)


def _tensor_contents(tensor: StoredTensor, path: str) -> Iterator[Item]:
    """Labels are listed without their axis, since the draft may be transposed."""
    yield from ((f"{path}@{name}", None) for name in tensor.header.attrs)
    with suppress(FormatError):  # Labels that cannot be read are no loss.
        axes = tensor.labels()
        yield from ((f"{path}{LABELS}/{kind}", None) for kinds in axes for kind in kinds)
        if names := [kinds[NAMES].astype("T") for kinds in axes if NAMES in kinds]:
            yield f"{path}{LABELS}/{NAMES}", np.concatenate(names)
