"""`binsparse spy`."""

from __future__ import annotations

import errno
import os
from typing import Any

import click

import binsparse
from binsparse.cli import options
from binsparse.cli.display import file_name, inert, matrix_in, say, shape_text

DEFAULT_PIXELS = 600
WIDEST_IN_TERMINAL = 100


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
    name = inert(os.path.basename(file_name(file).rstrip("/")))
    title = f"{name}: {shape_text(tensor.shape)}, {counts.total:,} entries"
    if output:
        pictures.write_png(counts, title, output)
        say(f"{title} -> {inert(output)}")
    else:
        say(title)
        for line in pictures.terminal_lines(counts, colour=console.color_system is not None):
            say(line)
