"""The walk that reads nodes as arrays, dicts and lists."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from binsparse.adapters import deliver, deliver_whole
from binsparse.adapters.request import Request
from binsparse.adapters.tensor import labelled
from binsparse.errors import OptionError
from binsparse.ops.loading import read
from binsparse.runtime.call import current
from binsparse.tree.finding import Address, descend, find, no_single_matrix
from binsparse.tree.nodes import ArrayNode, Node, ValueNode
from binsparse.tree.open_file import OpenFile, ReplacedError
from binsparse.tree.options import ReadOptions
from binsparse.tree.reopening import Reopened
from binsparse.tree.stored import CycleGuard, FileGroup, StoredTensor
from binsparse.tree.tree_header import SEQUENCES, Key

# How often a load starts again because a save replaced the folder or URL under it.
RETRIES = 8


def load(
    source: Any,
    group: str | None,
    keys: Iterable[Key] | None,
    options: ReadOptions,
    request: Request,
) -> Any:
    wanted = None if keys is None else [keys] if isinstance(keys, str | int) else list(keys)
    retries = RETRIES
    while True:
        try:
            with options.call() as call, OpenFile.open(source, options) as file, file.at(()):
                call.can_map = not request.mmap
                file.add_readers(call)
                return _load(find(file, group), wanted, request)
        except ReplacedError:
            if (retries := retries - 1) < 0:
                raise


def _load(node: Node, keys: Sequence[Key] | None, request: Request) -> Any:
    if keys is not None:
        if not isinstance(node, FileGroup):
            raise OptionError("keys= picks members of a group, and this is not a group")
        members = {key: descend(node, key) for key in keys}
        return {key: read_node(member, request, CycleGuard()) for key, member in members.items()}
    if isinstance(tensor := node.tensor, StoredTensor):
        return read_tensor(tensor, request)
    if isinstance(node, FileGroup) and not node.loads_as_dict:
        with node.at():
            raise no_single_matrix(node)
    return read_node(node, request, CycleGuard())


def read_tensor(node: StoredTensor, request: Request) -> Any:
    with node.at():
        if request.structure == "keep" and request.to != "tensor" and node.raw.structure:
            triangle = read(node.raw, request.reader(node.raw, None))
            return deliver(replace(triangle, structure=None), request)
        if request.to == "dask" and Address.of(node) and not node.raw.in_memory:
            return deliver_whole(Reopened(node, None), request)
        return labelled(deliver(node.raw, request), node.labels)


def read_node(node: Node, request: Request, guard: CycleGuard) -> Any:
    """A member of a nested object."""
    if isinstance(node, ValueNode):
        return node.value
    if isinstance(tensor := node.tensor, StoredTensor):
        array = read_tensor(tensor, request.suited_to_member(tensor.raw))
        if not request.mmap and request.to != "dask":
            current().held_bytes += tensor.raw.nbytes
        return array
    if isinstance(node, ArrayNode):
        return node.read()
    assert isinstance(node, FileGroup)
    with guard.entering(node), node.at():
        node.check_not_headless()
        members = {key: read_node(node.child(key), request, guard) for key in node.keys()}
        kind = node.kind
    return (
        members if kind not in SEQUENCES else (list if kind == "list" else tuple)(members.values())
    )
