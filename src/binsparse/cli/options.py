"""Options that several commands share."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def _names(context: click.Context, option: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def lower_case(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    return text and text.strip().lower()


group = click.option("-g", "--group", help="The group, MATLAB variable or AnnData matrix to read.")
dialect = click.option("--dialect", help="Override the guess of which tool wrote a Binsparse file.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
threads = click.option("--threads", type=click.IntRange(min=1), help="By default, one a core.")
complex_fields = click.option(
    "--complex-fields",
    metavar="RE,IM",
    callback=_names,
    help="The fields of a compound type that is a complex number.",
)
_TEXT = (
    click.option(
        "--index-base",
        type=click.IntRange(0, 1),
        help="What a text's indices count from: by default 0 in a table, and otherwise 1.",
    ),
    click.option("--field", help="Override a Matrix Market banner's field, such as with 'real'."),
    click.option("--symmetry", help="Override its symmetry, such as with 'general'."),
    click.option(
        "--columns",
        metavar="ROW,COLUMN[,VALUE]",
        callback=_names,
        help="The columns of a table of entries, by name or by position from 0.",
    ),
)
READING = ("index_base", "field", "symmetry", "columns", "dialect", "complex_fields")


def reading(command: Command) -> Command:
    """Add the options for parsing a source, named after `load`'s keywords."""
    for option in reversed((*_TEXT, dialect, complex_fields)):
        command = option(command)
    return command


def _shape(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    sizes = [size.strip() for size in re.split("[,xX]", text or "")]
    if not all(re.fullmatch(r"[0-9]{0,19}", size) for size in sizes):
        raise click.BadParameter("give a size for each axis, such as 943,1682")
    return None if text is None else [int(size) if size else None for size in sizes]


def _choice(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)


_TABLE = (
    click.option(
        "--one-table", is_flag=True, default=None, help="The sources are the parts of one table."
    ),
    click.option(
        "--square/--no-square", default=None, help="Whether a table's two axes share their ids."
    ),
    click.option("--shape", metavar="ROWS,COLUMNS", callback=_shape, help="A table's shape."),
    click.option(
        "--ids", type=_choice("auto", "positions", "names"), help="What a table's ids are."
    ),
    click.option(
        "--symmetric", is_flag=True, default=None, help="Each row of a table is an undirected edge."
    ),
    click.option(
        "--duplicates",
        type=_choice("sum", "last", "error"),
        help="For rows with the same ids (sum).",
    ),
)
TABLE = ("one_table", "square", "shape", "ids", "symmetric", "duplicates")


def table(command: Command) -> Command:
    """Add the options that cause a source to be read with `open_table`."""
    for option in reversed(_TABLE):
        command = option(command)
    return command


def split_reading(keywords: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Pop and return the keywords for `load`, and for `open_table` (None without table flags)."""
    reading = {name: keywords.pop(name) for name in READING}
    given = {name: value for name in TABLE if (value := keywords.pop(name)) is not None}
    if not given:
        return reading, None
    if reading["symmetry"] or reading["dialect"] or reading["complex_fields"] or keywords["group"]:
        raise click.UsageError("a table has no --group, --symmetry, --dialect or --complex-fields")
    given.pop("one_table", None)
    given["memory"] = keywords["memory"]
    return reading, given | {name: reading[name] for name in ("columns", "index_base", "field")}


_STORING = (
    click.option(
        "--format",
        help="CSR, CSC, COO, DCSR, CSF, dense, CSF:2,0,1, or levels such as dense,sparse2.",
    ),
    click.option("-z", "--compress", is_flag=True, help="Compress with gzip."),
    click.option(
        "--compression",
        type=_choice("gzip", "zstd", "packed"),
        help="packed is the quickest. Other HDF5 readers need a plugin for all but gzip.",
    ),
    click.option(
        "--structure",
        callback=lower_case,
        help="Store one triangle: keep, auto, symmetric, hermitian or skew_symmetric. "
        "Or general, for both.",
    ),
    click.option("--iso/--no-iso", default=None, help="Store one value for all entries, or each."),
    click.option("--dtype", callback=lower_case, help="Cast the values, such as to float32."),
    click.option("--index-dtype", callback=lower_case, help="An integer type, or smallest."),
    click.option("--compat", help="'finch' writes what Finch.jl can read."),
    click.option(
        "-t", "--transpose", is_flag=True, help="Swap rows and columns, with their labels."
    ),
    click.option(
        "--keep-rows",
        metavar="NAMES.txt",
        help="Keep the rows that this file names, one on a line, in its order. Before --transpose.",
    ),
    click.option("--keep-columns", metavar="NAMES.txt", help="The same for columns."),
    click.option(
        "-G", "--target-group", help="The group to add to TARGET, which is otherwise kept."
    ),
    click.option("-f", "--force", is_flag=True, help="Overwrite an existing file or group."),
    click.option("--memory", metavar="SIZE", help="Spill to disk beyond this, such as 256MB."),
    click.option("--scratch", metavar="FOLDER", help="Where to spill. By default, beside TARGET."),
)


def storing(command: Command) -> Command:
    """Add the options for writing a target."""
    for option in reversed(_STORING):
        command = option(command)
    return command
