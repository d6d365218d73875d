"""The commands that only read: `info`, `ls`, `check`, `diff` and `spy`."""

from __future__ import annotations

import dataclasses
import errno
import json
import math
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

import binsparse
from binsparse.cli import options
from binsparse.cli.display import (
    FAILURES,
    bold,
    byte_size,
    dim,
    escaped,
    fail,
    file_name,
    matrix_in,
    say,
    shape_text,
    showing_log,
)

LABELS_SHOWN = 4
MOST_ATTRIBUTE_LINES = 12
LONGEST_ATTRIBUTE_LINE = 200

if TYPE_CHECKING:
    from binsparse.cli.comparison import Differences

TOLERANCE = click.FloatRange(min=0)

DEFAULT_PIXELS = 600
WIDEST_IN_TERMINAL = 100


def _type_name(dtype: Any) -> str:
    return "str" if dtype.kind == "U" else str(dtype)


def _plain(value: Any) -> Any:
    """Convert to strict JSON: complex numbers become pairs, and NaN and infinities strings."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "kind"):
        return _type_name(value)
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, complex):
        return _plain([value.real, value.imag])
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _say_json(value: Any) -> None:
    say(json.dumps(_plain(value), indent=2, default=str))


def _summary(found: Any) -> str:
    if found.kind == "tensor":
        facts = [found.format, shape_text(found.shape), str(found.dtype), f"{found.count:,} stored"]
        return "  ".join([*facts, *filter(None, [found.structure])])
    if found.kind == "dataset":
        kind = f"no NumPy type ({found.note})" if found.dtype is None else _type_name(found.dtype)
        return f"{shape_text(found.shape)}  {kind}"
    prefix = {"value": "= ", "link": "-> ", "unreadable": "unreadable: "}.get(found.kind)
    return prefix + found.note[: 2 * LONGEST_ATTRIBUTE_LINE] if prefix else ""


def _tree(found: Any, name: str, indent: str = "") -> Iterator[str]:
    is_group = found.kind == "group" and indent
    yield f"{bold(escaped(name) + ('/' if is_group else ''))}  {escaped(_summary(found))}".rstrip()
    for number, member in enumerate(found.members, 1):
        branch, below = ("└─ ", "   ") if number == len(found.members) else ("├─ ", "│  ")
        first, *rest = _tree(member, member.name, below)
        yield dim(branch) + first
        yield from (dim(below) + line for line in rest)


def _facts(found: Any) -> Iterator[tuple[str, list[str]]]:
    origin = [found.container]
    origin += [f"{found.dialect} dialect"] if found.dialect else []
    origin += [f"version {found.version}"] if found.version else []
    yield "file", [", ".join(origin)]
    yield "shape", [shape_text(found.shape)]
    yield "type", [f"{found.dtype}{', iso' if found.iso else ''}"]
    swapped = list(found.transpose) != sorted(found.transpose) and found.format == "custom"
    yield "format", [found.format + (f", transpose {list(found.transpose)}" if swapped else "")]
    yield "structure", [found.structure] if found.structure else []
    yield "fill", [str(found.fill_value)] if found.fill_value != 0 else []
    yield "stored", [f"{found.count:,}{' (one triangle)' if found.structure else ''}"]
    yield "density", [f"{100 * found.density:.3g}%"]
    yield (
        "levels",
        [f"{'   ' * (n - 1)}{'└─ ' if n else ''}{x}" for n, x in enumerate(found.levels)],
    )
    width = max(map(len, found.arrays))
    yield "arrays", [f"{name:{width}}  {_array(array)}" for name, array in found.arrays.items()]
    yield "labels", [*_label_lines(found), *filter(None, [found.note])]


def _label_lines(found: Any) -> Iterator[str]:
    width = max(map(len, found.labels), default=0)
    for name, firsts in found.labels.items():
        more = ["..."] * (len(firsts) == LABELS_SHOWN)
        shown = ", ".join([*map(str, firsts[: LABELS_SHOWN - len(more)]), *more])
        yield f"{name:{width}}  {shown[:LONGEST_ATTRIBUTE_LINE]}"


def _array(array: Any) -> str:
    text = f"{array.dtype!s:10} {array.size:>13,}  {byte_size(array.nbytes):>8}"
    if array.compression:
        stored = f": {byte_size(array.stored_bytes)}" if array.stored_bytes is not None else ""
        text += f"  ({array.compression}{stored})"
    return text


def _attribute_lines(attrs: Mapping[str, Any]) -> Iterator[str]:
    for key, value in attrs.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines = text.split("\n")
        shown = [line[:LONGEST_ATTRIBUTE_LINE] for line in lines[:MOST_ATTRIBUTE_LINES]]
        yield from (
            [f"{key}: {shown[0]}"] if len(lines) == 1 else [f"{key}:", *(f"  {x}" for x in shown)]
        )
        if shown != lines:
            yield "  ... (--json shows it all)"


@click.command()
@click.argument("file")
@options.group
@options.as_json
@options.reading
def info(file: str, as_json: bool, **keywords: Any) -> None:
    """Show a tensor's shape, type, format, levels, sizes, labels and attributes.

    \b
    Examples:
      binsparse info bcsstk13.bsp.h5
      binsparse info pbmc.h5ad --group layers/counts --json
    """
    found = binsparse.info(file, **keywords)
    if as_json:
        _say_json(found)
        return
    is_tensor = found.kind == "tensor"
    for line in [bold(escaped(file_name(file)))] if is_tensor else _tree(found, file_name(file)):
        say(line)
    facts = [*(_facts(found) if is_tensor else ()), ("attrs", list(_attribute_lines(found.attrs)))]
    for label, lines in facts:
        for number, line in enumerate(lines):
            say(f"  {dim(('' if number else label).ljust(10))}{escaped(line)}")


@click.command()
@click.argument("file")
@options.group
@options.as_json
@options.reading
def ls(file: str, as_json: bool, **keywords: Any) -> None:
    """List the tensors, groups and datasets in a file, whoever wrote it.

    \b
    Examples:
      binsparse ls run.h5
      binsparse ls pbmc.h5ad --group layers --json
    """
    found = binsparse.info(file, recursive=True, **keywords)
    if as_json:
        _say_json(found)
        return
    for line in _tree(found, file_name(file)):
        say(line)


@click.command()
@click.argument("files", nargs=-1, required=True)
@options.group
@options.dialect
@options.threads
def check(files: tuple[str, ...], **keywords: Any) -> None:
    """List every departure from the Binsparse specification, and verify checksums.

    Exits with 0 if there is none, 1 if there is one, and 2 if a file cannot be opened.

    \b
    Example:
      binsparse check *.bsp.h5
    """
    status = 0
    for file in files:
        try:
            with showing_log():
                problems = binsparse.validate(file, progress=True, **keywords)
        except FAILURES as error:
            fail(error)
            status = 2
        else:
            status = max(status, int(bool(problems)))
            for line in problems or [f"{file_name(file)}: ok"]:
                say(escaped(line))
    click.get_current_context().exit(status)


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
    names = f"{escaped(file_name(first))} and {escaped(file_name(second))}"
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
        say(f"  {escaped(line)}")
    if total or renamed:
        click.get_current_context().exit(1)


def _compare_labels(
    one: binsparse.Tensor, other: binsparse.Tensor, files: tuple[str, str]
) -> tuple[list[str], list[str]]:
    """Return messages about labels that differ, and about labels that only one tensor has."""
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
        # Compare as text, since some formats store names only as text.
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


@click.command()
@click.argument("file")
@click.argument("picture", required=False, metavar="[PICTURE.png]")
@click.option("-o", "--output", metavar="PICTURE.png", help="Write a picture (needs matplotlib).")
@click.option("--size", type=click.IntRange(2, 4000), help="Cells along the longer side.")
@click.option("-f", "--force", is_flag=True, help="Overwrite an existing picture.")
@options.group
@options.reading
def spy(
    file: str,
    picture: str | None,
    output: str | None,
    size: int | None,
    force: bool,
    group: str | None,
    **keywords: Any,
) -> None:
    """Draw how densely a matrix is filled, in the terminal or as a PNG.

    A tensor of more axes is drawn by its first two.

    \b
    Examples:
      binsparse spy bcsstk13.bsp.h5
      binsparse spy cells.bsp.h5 -o cells.png
    """
    from rich.console import Console

    from binsparse.cli import pictures

    output, console = output or picture, Console()
    if output and not output.lower().endswith(".png"):
        raise click.UsageError(f"the picture's name must end in .png, not {output}")
    if output and not force and os.path.exists(output):
        raise FileExistsError(errno.EEXIST, "Already exists; --force overwrites it", output)
    if output and os.path.realpath(output) == os.path.realpath(file):
        raise click.UsageError("the picture would replace the matrix")
    with binsparse.open(file, **keywords) as opened:
        tensor = matrix_in(opened, file, group)
        if not tensor.ndim:
            raise binsparse.ConversionError(f"{file_name(file)}: a scalar has no pattern to draw")
        if output:
            room = (size or DEFAULT_PIXELS,) * 2
        else:  # A character is two cells high.
            room = (
                size or 2 * max(console.height - 5, 8),
                size or min(console.width - 2, WIDEST_IN_TERMINAL),
            )
        counts = pictures.count_entries(tensor, room)
    name = escaped(os.path.basename(file_name(file).rstrip("/")))
    title = f"{name}: {shape_text(tensor.shape)}, {counts.total:,} entries"
    if output:
        pictures.write_png(counts, title, output)
        say(f"{title} -> {escaped(output)}")
    else:
        say(title)
        for line in pictures.terminal_lines(counts, colour=console.color_system is not None):
            say(line)
