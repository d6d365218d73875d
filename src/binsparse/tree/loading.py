"""Reading every array: `load` stops at the first problem, and `validate` lists them all."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from binsparse.adapters import deliver, deliver_whole
from binsparse.adapters.request import Request
from binsparse.adapters.tensor import labelled
from binsparse.blocks.reader import NOWHERE, Reader
from binsparse.blocks.sources import BooleanSource
from binsparse.errors import FormatError, LimitError, OptionError, location, log_info
from binsparse.formats import dialects
from binsparse.formats.dialects.draft import Draft, read_draft
from binsparse.lazy.scanning import Scanner
from binsparse.model.descriptor import find_typed, parse_layout
from binsparse.model.layouts import NAMED
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.labels import read_all
from binsparse.ops.loading import read, read_levels, size_problems
from binsparse.runtime.call import current
from binsparse.tree.container_nodes import BinsparseTensor, StoredArray, StoredGroup
from binsparse.tree.finding import Address, container_root, descend, find, no_single_matrix
from binsparse.tree.nodes import ArrayNode, Node, ValueNode
from binsparse.tree.open_file import OpenFile, ReplacedError
from binsparse.tree.options import ReadOptions
from binsparse.tree.reopening import Reopened
from binsparse.tree.stored import CycleGuard, FileGroup, StoredTensor
from binsparse.tree.tree_header import SEQUENCES, Key

# How many times a load restarts because a concurrent save replaced its folder or URL.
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
    """Read a member of a nested object, recursively."""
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
        node.check_has_descriptor()
        members = {key: read_node(node.child(key), request, guard) for key in node.keys()}
        kind = node.kind
    return (
        members if kind not in SEQUENCES else (list if kind == "list" else tuple)(members.values())
    )


def validate(source: Any, group: str | None, options: ReadOptions) -> list[str]:
    problems: list[str] = []
    with options.call(), _collecting(problems), OpenFile.open(source, options) as file:
        root = container_root(file)
        if (
            not (root and _visit(descend(root, group or "/"), CycleGuard(), problems))
            and not problems
        ):
            with file.at(()):
                other = f"; its kind is {file.foreign[0]}" if file.foreign else ""
                raise FormatError(f"there is no Binsparse descriptor in it{other}")
    return problems


@contextmanager
def _collecting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except (FormatError, LimitError) as error:
        if str(error) not in problems:
            problems.append(str(error))


def _visit(node: Node, guard: CycleGuard, problems: list[str]) -> bool:
    """Validate a node recursively, and return whether it contains any Binsparse data."""
    if isinstance(node, StoredArray):
        with node.at():
            _verify_dataset(node)
    if not isinstance(node, StoredGroup) or node.identity() in guard.seen:
        return False
    found = False
    with _collecting(problems), guard.entering(node), node.at():
        if isinstance(tensor := node.tensor, BinsparseTensor):
            where = location(node.file.name, "/".join(node.path))
            faults = _tensor_problems(tensor, where)
            problems += [f"{where}: {problem}" for problem in faults]
            if not faults:
                with _collecting(problems):
                    read_all(tensor.labels())
        else:
            node.check_has_descriptor()
        found = node.is_ours
        for key in node.keys():
            with _collecting(problems):
                found |= _visit(node.child(key), guard, problems)
    return found


def _verify_dataset(node: StoredArray) -> None:
    """Verify a dataset's checksum. Other tools' datasets have none, so they are not read."""
    if not node.dataset.checksum():
        return
    if tensor := node.tensor:
        read_levels(tensor.raw, Reader(NOWHERE))
    else:
        node.read()


def _tensor_problems(node: BinsparseTensor, where: str) -> list[str]:
    problems: list[str] = []
    with _collecting(problems):
        draft = read_draft(node.group, node.text)
        problems = draft.departures
        try:
            raw = dialects.translate(draft, node.file.options.dialect).raw
        except FormatError as error:
            problems.append(str(error))
            _other_arrays(draft, problems)
        else:
            for remark in draft.remarks:
                log_info(f"{where}: {remark}")
            with _collecting(problems):
                _contents(raw, problems)
                for table in filter(None, (array.table() for array in draft.datasets.values())):
                    table.read()
    return problems


def _other_arrays(draft: Draft, problems: list[str]) -> None:
    """Check each array's presence and type separately, since loading stops at the first error."""
    with suppress(FormatError):
        for name in [*parse_layout(draft.descriptor).index_arrays, "values"]:
            types = draft.types
            with _collecting(problems):
                find_typed(name, types, draft.find)


def _contents(raw: RawTensor, problems: list[str]) -> None:
    if sizes := [*size_problems(raw)]:
        problems += sizes
        return
    faults: list[str] = []
    reader = Reader(NOWHERE, problems=faults)
    read_levels(raw, reader)
    problems += faults
    for name, position in sorted(reader.unordered.items()):
        problems.append(
            f"array {name!r}: the indices are not sorted and unique, from position {position}"
        )
    if isinstance(raw.element.values, BooleanSource):
        problems += raw.element.values.findings
    if raw.layout.levels == NAMED["DCSR"].levels and raw.layout.name in NAMED:
        problems += [
            f"array {name!r}: {raw.layout.name} stores an empty row or column"
            for name in reader.with_empty_parents
        ]
    if faults:
        return
    if reader.unordered:
        read(raw, Reader())  # Only sorting can find duplicates among unsorted indices.
    elif raw.structure:
        for _ in Scanner(raw).entries():
            pass
