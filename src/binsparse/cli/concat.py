"""`binsparse concat`."""

from __future__ import annotations

import os
import time
from typing import Any

import click

import binsparse
from binsparse.cli import options
from binsparse.cli.display import (
    file_name,
    refuse_taken,
    report,
    showing_notes,
    size_on_disk,
    split_paths,
)


@click.command()
@click.argument("paths", nargs=-1, metavar="SOURCE... TARGET")
@click.option("--axis", type=int, default=0, help="0 appends rows, and 1 columns (0).")
@click.option(
    "--join",
    type=click.Choice(["exact", "inner", "outer"], case_sensitive=False),
    default="exact",
    help="For the other axis: demand the same names, keep the common ones, or keep all (exact).",
)
@options.group
@options.storing
@options.threads
def concat(
    paths: tuple[str, ...],
    axis: int,
    join: Any,
    group: str | None,
    target_group: str | None,
    transpose: bool,
    compress: bool,
    force: bool,
    **keywords: Any,
) -> None:
    """Join the SOURCE files, of any kinds, into TARGET, in little memory.

    TARGET's suffix picks its kind, as for convert. --transpose applies after the join.

    \b
    Examples:
      binsparse concat samples/*.h5ad atlas.bsp.h5 --join outer
      binsparse concat day1_bc_matrix day2_bc_matrix both.h5ad --axis 1 --join inner -t
    """
    sources, target = split_paths(paths)
    if not target_group and os.path.realpath(target) in map(os.path.realpath, sources):
        # A pattern that is run again would otherwise take the last result in, and double it.
        raise click.UsageError(f"the target {file_name(target)} is among the sources")
    if not force:
        refuse_taken(target, target_group)
    started, read = time.perf_counter(), sum(map(size_on_disk, sources))
    keywords["compression"] = keywords["compression"] or ("gzip" if compress else None)
    with showing_notes():
        joined = binsparse.concat(sources, axis, group=group, join=join)
        result = joined.T if transpose else joined
        binsparse.save(target, result, group=target_group, progress=True, **keywords)
    report(
        f"{len(sources):,} file{'s' * (len(sources) > 1)}",
        read,
        target,
        size_on_disk(target),
        started,
    )
