"""`binsparse diff`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import binsparse
from binsparse.cli import options
from binsparse.cli.display import file_name, inert, matrix_in, say, shape_text

if TYPE_CHECKING:
    from binsparse.cli.comparison import Differences

TOLERANCE = click.FloatRange(min=0)


def load_tensor(file: str, group: str | None, keywords: dict[str, Any]) -> binsparse.Tensor:
    with binsparse.open(file, to="tensor", **keywords) as opened:
        tensor: binsparse.Tensor = matrix_in(opened, file, group).read()
    return tensor


@click.command()
@click.argument("first")
@click.argument("second")
@options.group
@click.option("--group-a", help="The group in FIRST alone.")
@click.option("--group-b", help="The group in SECOND alone.")
@click.option("--rtol", type=TOLERANCE, default=0.0, help="Tolerance relative to the larger value.")
@click.option("--atol", type=TOLERANCE, default=0.0, help="Absolute tolerance.")
@click.option("-n", "--show", type=click.IntRange(min=0), default=10, help="How many to list (10).")
@click.option("--ignore-labels", is_flag=True, help="Compare only the values.")
@options.reading
def diff(
    first: str,
    second: str,
    group: str | None,
    group_a: str | None,
    group_b: str | None,
    rtol: float,
    atol: float,
    show: int,
    ignore_labels: bool,
    **keywords: Any,
) -> None:
    """Say whether two files hold the same matrix, whatever their kinds, formats and types.

    A stored zero equals an absent one, and a NaN equals a NaN. Names and annotations are
    compared where both have them.
    Positions count from 0. Exits with 0 if they are the same, 1 if they
    differ, and 2 on trouble.

    \b
    Examples:
      binsparse diff bcsstk13.mtx bcsstk13.bsp.h5
      binsparse diff single.bsp.h5 double.mat --group-b Problem.A --rtol 1e-6
    """
    from binsparse.cli.comparison import compare

    one, other = (
        load_tensor(first, group_a or group, keywords),
        load_tensor(second, group_b or group, keywords),
    )
    names = f"{inert(file_name(first))} and {inert(file_name(second))}"
    if one.shape != other.shape:
        say(f"{names} differ in shape: {shape_text(one.shape)} and {shape_text(other.shape)}")
        click.get_current_context().exit(1)
    found = compare(one, other, rtol, atol)
    total = len(found.left) + found.unstored
    renamed, remarks = ([], []) if ignore_labels else _compare_labels(one, other, (first, second))
    if not total:
        within = " within the tolerance" if rtol or atol else ""
        same = "have the same values" if renamed else "are the same matrix"
        say(f"{names} {same}{within}{', but differ in their labels' if renamed else ''}")
    else:
        say(f"{names} differ at {total:,} position{'s' * (total > 1)}")
        _list_values(found, one, other, show)
    for line in renamed + remarks:
        say(f"  {inert(line)}")
    if total or renamed:
        click.get_current_context().exit(1)


def _compare_labels(
    one: binsparse.Tensor, other: binsparse.Tensor, files: tuple[str, str]
) -> tuple[list[str], list[str]]:
    """Lines on the axes whose labels differ, and on the labels that just one has."""
    from binsparse.cli.comparison import same_column

    differences, remarks = [], []
    for axis, (left, right) in enumerate(zip(one.labels, other.labels, strict=True)):
        word = ("row", "column")[axis] if one.ndim == 2 else f"axis {axis}"
        columns, others = one.annotations[axis], other.annotations[axis]
        for name in dict.fromkeys([*columns, *others]):
            if name not in columns or name not in others:
                owner = file_name(files[name in others])
                remarks.append(f"only {owner} has the {word} annotation {name!r}")
            elif not same_column(columns[name], others[name]):
                differences.append(f"the {word} annotation {name!r} differs")
        if left is None or right is None:
            if left is not right:
                remarks.append(f"only {file_name(files[left is None])} has {word} names")
        # Some formats have only text for names.
        elif (places := (left.astype("T") != right.astype("T")).nonzero()[0]).size:
            at = places[0]
            differences.append(
                f"{word} names differ in {places.size:,} of {left.size:,}, first at {at}: "
                f"{left.item(at)!r} and {right.item(at)!r}"
            )
    return differences, remarks


def _list_values(
    found: Differences, one: binsparse.Tensor, other: binsparse.Tensor, show: int
) -> None:
    if found.unstored:
        say(f"  {found.unstored:,} that neither stores: {one.fill_value} and {other.fill_value}")
    for where, left, right in zip(
        found.positions.T[:show].tolist(), found.left, found.right, strict=False
    ):
        say(f"  {tuple(where)}: {left.item()} and {right.item()}")
    if len(found.left) > show > 0:
        say("  ...")
