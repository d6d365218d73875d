"""The commands that write: `convert` and `concat`."""

from __future__ import annotations

import errno
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import binsparse
from binsparse.cli import options
from binsparse.cli.display import (
    FAILURES,
    fail,
    file_name,
    matrix_in,
    refuse_overwrite,
    report,
    selected,
    showing_log,
    size_on_disk,
    split_paths,
    warn,
)

KNOWN_SUFFIX = re.compile(
    r"(\.bsp)?\.(mtx|mm|tns|tar|tgz|zip|10x|npz|npy|mat|h5|hdf5|h5ad|h5mu|nc4?|pt|pth|zarr|bspnpy"
    r"|csv|tsv|txt|edges|edgelist|el|ncol|parquet|pq|libsvm|svmlight|svm|rb|hb|[rc][usrz]a|cha|loom|petsc)"
    r"(\.(gz|bz2|xz|zip))?$",
    re.IGNORECASE,
)
#: A folder with one of these suffixes is treated as a single file.
FOLDER_CONTAINERS = (".zarr", ".bspnpy", ".10x", "_bc_matrix")


@click.command()
@click.argument("paths", nargs=-1, metavar="SOURCE... TARGET")
@options.storing
@options.group
@click.option("--suffix", default=".bsp.h5", show_default=True, help="Of the files in a folder.")
@click.option(
    "--check",
    type=click.Choice(["structure"], case_sensitive=False),
    callback=lambda context, option, value: value or True,
    help="Skip the source's checksums, and check only its structure.",
)
@options.threads
@options.reading
@options.table
def convert(
    paths: tuple[str, ...], compress: bool, suffix: str, force: bool, **keywords: Any
) -> None:
    """Convert SOURCE to TARGET, or many sources into the folder TARGET.

    The suffix picks the kind of file to write: .bsp.h5, .bsp.npz, .zarr, .bspnpy, .h5ad, .npz
    (SciPy), .npy, .mat or .parquet; or .mtx, .tns, .csv, .tsv or .libsvm, each also with .gz, .bz2
    or .xz. A name that ends in .10x or _bc_matrix gives a 10x folder. A suffix that names no kind
    of file gives HDF5.

    \b
    Examples:
      binsparse convert bcsstk13.mtx bcsstk13.bsp.h5
      binsparse convert filtered_feature_bc_matrix/ cells.bsp.h5 --transpose -z
      binsparse convert pbmc.h5ad counts.mtx.gz --group layers/counts
      binsparse convert follows.csv follows.bsp.h5 --columns user,target,weight
      binsparse convert ratings/ ratings.bsp.h5 --ids names --duplicates last
      binsparse convert *.mtx converted/
    """
    sources, target = split_paths(paths)
    started = time.perf_counter()
    keywords["compression"] = keywords["compression"] or ("gzip" if compress else None)
    are_several = len(sources) > 1 and not keywords["one_table"]
    into_folder = _is_folder(target) or (are_several and not KNOWN_SUFFIX.search(target))
    if are_several and not into_folder:
        raise click.UsageError(
            f"several sources need a folder as the target, not {file_name(target)}; or, if they "
            "are the parts of one table, --one-table"
        )
    if into_folder and len(sources) > 1 and not are_several:
        raise click.UsageError(f"one table needs a file as the target, not {file_name(target)}")
    with showing_log():
        if into_folder:
            failed, read, written = _convert_many(sources, target, suffix, force, keywords)
            subject = f"{len(sources) - len(failed)} of {len(sources)} files", target
        else:
            failed, subject = [], (f"{len(sources):,} files" if sources[1:] else sources[0], target)
            read, written = _convert(sources, target, force, keywords)
    for error in failed:
        fail(error)
    report(subject[0], read, subject[1], written, started)
    if failed:
        click.get_current_context().exit(2)


def stem(source: str) -> str:
    return KNOWN_SUFFIX.sub("", os.path.basename(os.path.abspath(file_name(source))))


def _is_folder(target: str) -> bool:
    named_as_file = target.rstrip("/\\").lower().endswith(FOLDER_CONTAINERS)
    return not named_as_file and (target.endswith(("/", os.sep)) or os.path.isdir(target))


def _convert(
    sources: Sequence[str], target: str, force: bool, keywords: dict[str, Any]
) -> tuple[int, int]:
    """Convert one source, or the parts of one table. Return the bytes read and written."""
    if not force:
        refuse_overwrite(target, keywords["target_group"])
    read, keywords, source = sum(map(size_on_disk, sources)), dict(keywords), sources[0]
    reading, table = options.split_reading(keywords)
    if table is not None:
        refuse_among(target, sources)
        del keywords["group"], keywords["check"]
        save_part(target, binsparse.open_table(sources, **table), keywords)
    elif keywords["keep_rows"] or keywords["keep_columns"]:
        with binsparse.open(source, check=keywords.pop("check"), **reading) as opened:
            matrix = matrix_in(opened, source, keywords.pop("group"))
            if len(opened) > ("labels" in opened) + ("X" in opened):
                warn(f"{file_name(source)}: only the matrix and its annotations are kept")
            save_part(target, matrix, keywords)
    else:
        del keywords["keep_rows"], keywords["keep_columns"]
        binsparse.convert(source, target, progress=True, **reading, **keywords)
    return read, size_on_disk(target)


def refuse_among(target: str, sources: Sequence[str]) -> None:
    """Reject a target that is also a source: a rerun glob would include the previous result."""
    if os.path.realpath(target) in map(os.path.realpath, sources):
        raise click.UsageError(f"the target {file_name(target)} is among the sources")


def save_part(target: str, matrix: Any, keywords: dict[str, Any]) -> None:
    """Apply --keep-rows, --keep-columns and --transpose, then `save` with the other keywords."""
    matrix = selected(matrix, (keywords.pop("keep_rows"), keywords.pop("keep_columns")))
    matrix = matrix.T if keywords.pop("transpose") else matrix
    binsparse.save(target, matrix, group=keywords.pop("target_group"), progress=True, **keywords)


def _convert_many(
    sources: Sequence[str], folder: str, suffix: str, force: bool, keywords: dict[str, Any]
) -> tuple[list[Exception], int, int]:
    if "://" not in folder:
        os.makedirs(folder, exist_ok=True)
    failed: list[Exception] = []
    # Even with --force, no result may overwrite another, or a source that is still to be read.
    origins = {os.path.realpath(source).casefold(): source for source in sources}
    read = written = 0
    for source in sources:
        target = os.path.join(folder, f"{stem(source)}.{suffix.lstrip('.')}")
        try:
            if (other := origins.setdefault(os.path.realpath(target).casefold(), source)) != source:
                cause = f"Not converted, as {target} is {file_name(other)} or its output"
                raise FileExistsError(errno.EEXIST, cause, source)
            sizes = _convert([source], target, force, keywords)
        except FAILURES as error:
            failed.append(error)
        else:
            read, written = read + sizes[0], written + sizes[1]
    return failed, read, written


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
        refuse_overwrite(target, keywords["target_group"])
    started, read = time.perf_counter(), sum(map(size_on_disk, sources))
    keywords["compression"] = keywords["compression"] or ("gzip" if compress else None)
    with showing_log():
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
            raise click.UsageError("--keys cannot be used with --one-table")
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
    """Return a sort key that puts 2 before 10, unlike a shell glob."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", path))]


def _stems(sources: Sequence[str]) -> list[str]:
    """Return each source's stem, prefixed by its folder if stems collide, as Cell Ranger's do."""
    paths = [Path(os.path.abspath(file_name(source))) for source in sources]
    stems = [stem(source) for source in sources]
    if len(set(stems)) == len(set(paths)):
        return stems
    top = os.path.commonpath(paths)
    return [
        (path.parent.relative_to(top) / own).as_posix()
        for path, own in zip(paths, stems, strict=True)
    ]
