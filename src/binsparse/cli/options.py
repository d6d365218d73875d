"""Options that several commands share."""

from __future__ import annotations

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
        default=1,
        help="0 for text whose indices count from 0.",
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
    """The options that say how to understand a source, under the names of `load`'s keywords."""
    for option in reversed((*_TEXT, dialect, complex_fields)):
        command = option(command)
    return command


_STORING = (
    click.option(
        "--format", help="CSR, CSC, COO, DCSR, CSF, dense, or levels such as dense,sparse2."
    ),
    click.option("-z", "--compress", is_flag=True, help="Compress with gzip."),
    click.option(
        "--compression",
        type=click.Choice(["gzip", "zstd", "packed"], case_sensitive=False),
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
    """The options that say how to write a target."""
    for option in reversed(_STORING):
        command = option(command)
    return command
