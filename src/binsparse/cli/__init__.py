"""The `binsparse` command. It calls only the public names."""

from __future__ import annotations

from typing import Any

import click

import binsparse
from binsparse.cli import convert, inspect
from binsparse.cli.display import FAILURES, fail


class _Commands(click.Group):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        try:
            return super().parse_args(context, arguments)
        except click.NoSuchOption as error:
            fail(f"{error.format_message()} (see 'binsparse --help')")
            context.exit(2)

    def invoke(self, context: click.Context) -> Any:
        """Run the command, and report any user error as one line with exit status 2."""
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise  # Click exits quietly on a broken pipe.
        except click.UsageError as error:
            path = error.ctx.command_path if error.ctx else "binsparse"
            fail(f"{error.format_message()} (see '{path} --help')")
        except FAILURES as error:
            fail(error)
        context.exit(2)


def _show_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    """Print the version. `click.version_option` would load the kernels even for `--help`."""
    if asked and not context.resilient_parsing:
        click.echo(binsparse._version_line())
        context.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and which kernels run, and exit.",
)
def main() -> None:
    """Convert, join, inspect and compare sparse matrices and tensors.

    Reads Binsparse (HDF5, Zarr, npz, .bspnpy), Matrix Market, Harwell-Boeing, FROSTT, PETSc,
    LIBSVM, edge lists, CSV, Parquet, SciPy, NumPy, MATLAB, 10x Genomics, AnnData, Loom and torch
    files.

    \b
    Examples:
      binsparse convert bcsstk13.mtx bcsstk13.bsp.h5
      binsparse info bcsstk13.bsp.h5
      binsparse diff bcsstk13.mtx bcsstk13.bsp.h5
    """


for command in (
    convert.convert,
    convert.concat,
    inspect.info,
    inspect.ls,
    inspect.check,
    inspect.diff,
    inspect.spy,
):
    main.add_command(command)
