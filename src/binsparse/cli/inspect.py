"""`binsparse info`, `ls` and `check`."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import click

import binsparse
from binsparse.cli import options
from binsparse.cli.display import (
    FAILURES,
    bold,
    byte_size,
    dim,
    fail,
    file_name,
    inert,
    say,
    shape_text,
    showing_notes,
)

LABELS_SHOWN = 4
MOST_ATTRIBUTE_LINES = 12
LONGEST_ATTRIBUTE_LINE = 200


def _type_name(dtype: Any) -> str:
    return "str" if dtype.kind == "U" else str(dtype)


def _plain(value: Any) -> Any:
    """Strict JSON: a complex number is a pair, and a NaN or infinity is a string."""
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
    yield f"{bold(inert(name) + ('/' if is_group else ''))}  {inert(_summary(found))}".rstrip()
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
    for line in [bold(inert(file_name(file)))] if is_tensor else _tree(found, file_name(file)):
        say(line)
    facts = [*(_facts(found) if is_tensor else ()), ("attrs", list(_attribute_lines(found.attrs)))]
    for label, lines in facts:
        for number, line in enumerate(lines):
            say(f"  {dim(('' if number else label).ljust(10))}{inert(line)}")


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
            with showing_notes():
                problems = binsparse.validate(file, progress=True, **keywords)
        except FAILURES as error:
            fail(error)
            status = 2
        else:
            status = max(status, int(bool(problems)))
            for line in problems or [f"{file_name(file)}: ok"]:
                say(inert(line))
    click.get_current_context().exit(status)
