"""`load`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import DTypeLike

from binsparse.adapters.request import Request
from binsparse.api.tensor import deliver
from binsparse.errors import OptionError
from binsparse.files.arrays import check_library, for_leaf
from binsparse.files.nodes import (
    Branch,
    GroupNode,
    Node,
    PlainNode,
    TensorNode,
    ValueNode,
    Walk,
    descend,
    tensor_of,
)
from binsparse.files.opening import Address, ReadOptions, ReplacedError, Session, no_single_matrix
from binsparse.files.options import running
from binsparse.files.tree_header import Key
from binsparse.foreign.base import TextOptions
from binsparse.model.formats import FormatLike
from binsparse.runtime.call import current

# How often a load starts again because a save replaced the folder or URL under it.
RETRIES = 8


def load(
    source: Any,
    *,
    group: str | None = None,
    to: str = "scipy",
    keys: Iterable[str | int] | None = None,
    format: FormatLike | None = None,
    dtype: DTypeLike | None = None,
    index_dtype: DTypeLike | None = None,
    device: Any = None,
    mmap: bool = False,
    check: bool | str = True,
    max_bytes: int | None = None,
    threads: int | None = None,
    progress: bool = False,
    dialect: str | None = None,
    index_base: int = 1,
    field: str | None = None,
    symmetry: str | None = None,
    complex_fields: Sequence[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """Read a tensor, or a nested object, from any kind of file that we know.

    Args:
        source: A path, a URL, a binary file object, or an open h5py or Zarr group.
        group: The group, MATLAB variable or AnnData matrix to read.
        to: "scipy", "numpy", "cupy", "torch", "sparse", "dask" or "tensor".
        keys: Read only these members of a nested object, as a dict.
        format: Convert to this format.
        dtype: Cast the values. Rounding is allowed; overflow is an error.
        index_dtype: The type of pointers and indices, or "smallest".
        device: The GPU, for `to="cupy"` and `to="torch"`.
        mmap: Map uncompressed local arrays copy-on-write instead of reading them.
        check: "structure" skips only the checksums. False trusts the file's indices.
        max_bytes: The most memory to decode into; by default, what the process may use.
        threads: By default one a core, up to 16.
        progress: Show a progress bar if standard error is a terminal.
        dialect: Overrides the guess of which implementation wrote the file.
        index_base: 0 for a text file whose indices count from 0.
        field: Overrides a Matrix Market banner's field, such as with "real".
        symmetry: Overrides a Matrix Market banner's symmetry, such as with "general".
        complex_fields: The real and imaginary fields of a compound type, if unusually named.
        storage_options: For fsspec, with a URL.

    Examples:
        >>> import binsparse as bsp, scipy.sparse
        >>> bsp.save("eye.bsp.h5", scipy.sparse.eye_array(3, format="csr"))
        >>> bsp.load("eye.bsp.h5").format
        'csr'
    """
    check_library(to, device)
    request = Request(format, dtype, index_dtype, mmap, check, device)
    options = ReadOptions(
        dialect, TextOptions(index_base, field, symmetry), complex_fields, storage_options
    )
    wanted = None if keys is None else [keys] if isinstance(keys, str | int) else list(keys)
    retries = RETRIES
    while True:
        try:
            with (
                running(threads, max_bytes, progress, check),
                Session.open(source, options) as session,
            ):
                current().can_map = not mmap
                with session.at(()):
                    return _load(session.find(group), wanted, to, request)
        except ReplacedError:
            if (retries := retries - 1) < 0:
                raise


def _load(node: Node, keys: Sequence[Key] | None, to: str, request: Request) -> Any:
    if keys is not None:
        if not isinstance(node, Branch):
            raise OptionError("keys= picks members of a group, and this is not a group")
        members = {key: descend(node, key) for key in keys}
        return {key: read_node(member, to, request, Walk()) for key, member in members.items()}
    if tensor := tensor_of(node):
        return read_tensor(tensor, to, request)
    if isinstance(node, Branch) and not (
        isinstance(node, GroupNode) and (node.is_ours or node.keys())
    ):
        with node.session.at(node.path):
            raise no_single_matrix(node)
    return read_node(node, to, request, Walk())


def read_tensor(node: TensorNode, to: str, request: Request) -> Any:
    if to == "dask" and (address := Address.of(node)):
        request = replace(request, reopen=address.raw)
    with node.session.at(node.path):
        return deliver(node.raw, to, request)


def read_node(node: Node, to: str, request: Request, walk: Walk) -> Any:
    """A member of a nested object."""
    if isinstance(node, ValueNode):
        return node.value
    if isinstance(node, PlainNode):
        with node.session.at(node.path[:-1]):
            return node.read()
    if tensor := tensor_of(node):
        array = read_tensor(tensor, to, for_leaf(request, tensor.raw))
        if not request.mmap and to != "dask":
            current().held_bytes += tensor.raw.nbytes
        return array
    if not isinstance(node, GroupNode):
        assert isinstance(node, Branch)
        raise no_single_matrix(node)
    with walk.entering(node), node.session.at(node.path):
        node.check_not_headless()
        members = {key: read_node(node.child(key), to, request, walk) for key in node.keys()}
    tree = node.tree
    # A list to which another tool has added a member is a list no longer.
    if tree.is_sequence and len(members) == len(tree.listed):
        return list(members.values()) if tree.kind == "list" else tuple(members.values())
    return members
