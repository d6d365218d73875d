"""`binsparse concat`."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import binsparse
from binsparse.cli import options
from binsparse.cli.convert import refuse_among, save_part, stem
from binsparse.cli.display import (
    file_name,
    refuse_taken,
    report,
    showing_notes,
    size_on_disk,
    split_paths,
    warn,
)


@click.command()
@click.argument("paths", nargs=-1, metavar="SOURCE... TARGET")
@click.option("--axis", type=int, help="0, the default, appends rows. 10x matrices need it stated.")
@click.option(
    "--join",
    type=click.Choice(["exact", "inner", "outer"], case_sensitive=False),
    default="exact",
    help="For the other axis: demand the same names, keep the common ones, or keep all (exact).",
)
@click.option("--keys", is_flag=True, help="Add the annotation 'source', with each file's stem.")
@click.option("--name-separator", help="Put this and the stem after each name. Implies --keys.")
@options.group
@options.storing
@options.threads
@options.reading
@options.table
def concat(
    paths: tuple[str, ...],
    axis: int | None,
    join: Any,
    keys: bool,
    name_separator: str | None,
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
      binsparse concat part-*.csv edges.bsp.h5 --one-table
    """
    sources, target = split_paths(paths)
    if not keywords["target_group"]:
        refuse_among(target, sources)
    if not force:
        refuse_taken(target, keywords["target_group"])
    started, read = time.perf_counter(), sum(map(size_on_disk, sources))
    keywords["compression"] = keywords["compression"] or ("gzip" if compress else None)
    with showing_notes():
        if [*sources] == sorted(sources) != (natural := sorted(sources, key=_natural)):
            first, second = next(p for p in zip(sources, natural, strict=True) if p[0] != p[1])
            warn(
                "the sources are joined as they are listed: "
                f"{file_name(first)} comes before {file_name(second)}"
            )
        stems = _stems(sources) if keys or name_separator is not None else None
        is_one_table, (reading, table) = keywords["one_table"], options.split_reading(keywords)
        parts: Sequence[Any] = sources
        if is_one_table and stems:
            raise click.UsageError("the parts of one table have no --keys")
        if table is not None:
            parts = [
                binsparse.open_table(one, **table)
                for one in ([sources] if is_one_table else sources)
            ]
            if (
                parts[1:]
                and "shape" not in table
                and parts[0].labels[(axis or 0) % parts[0].ndim] is None
            ):
                raise click.UsageError(
                    "concat would shift these integer ids; for the parts of one table, pass "
                    "--one-table, or to stack the tables, the --shape of each"
                )
        joined = binsparse.concat(
            parts,
            axis,
            group=keywords.pop("group"),
            join=join,
            keys=stems,
            name_separator=name_separator,
            **reading,
        )
        save_part(target, joined, keywords)
    report(
        f"{len(sources):,} file{'s' * (len(sources) > 1)}",
        read,
        target,
        size_on_disk(target),
        started,
    )


def _natural(path: str) -> list[int | str]:
    """The order in which 2 comes before 10, as it does not in a shell's pattern."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", path))]


def _stems(sources: Sequence[str]) -> list[str]:
    """Where files have one name, as Cell Ranger's do, their folders tell them apart."""
    paths = [Path(os.path.abspath(file_name(source))) for source in sources]
    stems = [stem(source) for source in sources]
    if len(set(stems)) == len(set(paths)):
        return stems
    top = os.path.commonpath(paths)
    return [
        (path.parent.relative_to(top) / own).as_posix()
        for path, own in zip(paths, stems, strict=True)
    ]
