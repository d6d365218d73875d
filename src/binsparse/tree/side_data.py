"""What a file holds besides its matrix, which a note names if it is left behind."""

from __future__ import annotations

from binsparse.containers import checksum
from binsparse.containers.headers import KEY, TREE_KEY
from binsparse.errors import BinsparseError
from binsparse.ops.labels import Labels, read_all
from binsparse.tree.labels import LABELS, as_members
from binsparse.tree.nodes import Node
from binsparse.tree.stored import (
    BinsparseTensor,
    CatalogueGroup,
    StoredGroup,
    StoredNode,
    StoredTensor,
    native_attrs,
)
from binsparse.tree.tree_header import Key, member_of

OUR_ATTRIBUTES = (KEY, TREE_KEY, *checksum.ATTRIBUTES)


def _attributes(node: StoredGroup) -> list[Key]:
    return [f"@{name}" for name in native_attrs(node.group) | node.tree.attrs]


def passed_over(asked: Node, chosen: Node) -> list[Key]:
    """What a file or group holds besides the one matrix that stands for it."""
    if isinstance(asked, CatalogueGroup):
        with asked.file.at(()):
            main, others = asked.tensor, asked.catalogue.others()
        taken = {*main.path, *asked.catalogue.beside_main} if main else set(asked.keys())
        return [*(key for key in asked.keys() if key not in taken), *others]
    if isinstance(asked, StoredGroup) and chosen is not asked and isinstance(chosen, StoredNode):
        entries = asked.tree.entries().items()
        siblings = [key for key, entry in entries if member_of(entry) != chosen.path[-1]]
        return [*siblings, *_attributes(asked)]
    return []


def labels_and_beside(
    node: Node, ndim: int, has_labels: bool, reads: bool = False
) -> tuple[Labels, list[Key]]:
    """The labels to write, and what goes with the matrix that another format has no place for."""
    tensor = node.tensor
    assert isinstance(tensor, StoredTensor)
    labels: Labels | None = None
    try:
        labels = tensor.labels()
        labels = read_all(labels) if reads else labels
    except BinsparseError:  # Bad labels must not stop a conversion that has no use for them.
        if has_labels and not isinstance(tensor, BinsparseTensor):
            raise
    taken = labels if labels and has_labels else ()
    if not isinstance(tensor, BinsparseTensor):
        loses_labels = labels is None or (any(labels) and not has_labels)
        return taken, [*[LABELS] * loses_labels, *tensor.lazy.beside()]
    if not isinstance(node, StoredGroup):
        return taken, []
    beside: list[Key] = [*node.keys(), *_attributes(node)]
    if any(taken) and isinstance(group := node.child(LABELS), StoredGroup):
        beside.remove(LABELS)
        kept = as_members([dict.fromkeys(kinds) for kinds in taken], ndim)
        beside += [f"{LABELS}/{key}" for key in group.keys() if key not in kept]
    return taken, beside
