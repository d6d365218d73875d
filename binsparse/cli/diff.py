"""`binsparse diff`."""

from __future__ import annotations

from typing import Any

import click

import binsparse
from binsparse.cli import options
from binsparse.cli.display import file_name, inert, say, shape_text
from binsparse.cli.sole_matrix import matrix_in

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
    **keywords: Any,
) -> None:
    """Say whether two files hold the same matrix, whatever their kinds, formats and types.

    A stored zero equals an absent one, and a NaN equals a NaN. Positions count from 0. Exits
    with 0 if they are the same, 1 if they differ, and 2 on trouble.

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
    if not total:
        say(f"{names} are the same matrix{' within the tolerance' if rtol or atol else ''}")
        return
    say(f"{names} differ at {total:,} position{'s' * (total > 1)}")
    if found.unstored:
        say(f"  {found.unstored:,} that neither stores: {one.fill_value} and {other.fill_value}")
    for where, left, right in zip(
        found.positions.T[:show].tolist(), found.left, found.right, strict=False
    ):
        say(f"  {tuple(where)}: {left.item()} and {right.item()}")
    if len(found.left) > show > 0:
        say("  ...")
    click.get_current_context().exit(1)
