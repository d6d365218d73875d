"""`binsparse convert`."""

from __future__ import annotations

import errno
import os
import re
import time
from pathlib import Path
from typing import Any

import click

import binsparse
from binsparse.cli import options
from binsparse.cli.display import FAILURES, byte_size, fail, file_name, inert, say, showing_notes

KNOWN_SUFFIX = re.compile(
    r"(\.bsp)?\.(mtx|mm|tns|tar|tgz|zip|10x|npz|npy|mat|h5|hdf5|h5ad|h5mu|nc4?|pt|pth|zarr|bspnpy"
    r"|csv|tsv|txt|edges|edgelist|parquet|pq|libsvm|svmlight|svm|rb|hb|[rc][usrz]a|cha)"
    r"(\.(gz|bz2|xz|zip))?$",
    re.IGNORECASE,
)
#: A folder with one of these names is one file to us.
FOLDER_CONTAINERS = (".zarr", ".bspnpy", ".10x", "_bc_matrix")


@click.command()
@click.argument("paths", nargs=-1, metavar="SOURCE... TARGET")
@click.option("--format", help="CSR, CSC, COO, DCSR, CSF, dense, or levels such as dense,sparse2.")
@click.option("-z", "--compress", is_flag=True, help="Compress with gzip.")
@click.option(
    "--compression",
    type=click.Choice(["gzip", "zstd"], case_sensitive=False),
    help="zstd loads faster, but other HDF5 readers need a plugin for it.",
)
@click.option(
    "--structure",
    callback=options.lower_case,
    help="Store one triangle: keep, auto, symmetric, hermitian or skew_symmetric. "
    "Or general, for both.",
)
@click.option("--iso/--no-iso", default=None, help="Store one value for all entries, or each.")
@click.option("--dtype", callback=options.lower_case, help="Cast the values, such as to float32.")
@click.option("--index-dtype", callback=options.lower_case, help="An integer type, or smallest.")
@click.option("--compat", help="'finch' writes what Finch.jl can read.")
@click.option("-t", "--transpose", is_flag=True, help="Swap rows and columns.")
@options.group
@click.option("-G", "--target-group", help="The group to add to TARGET, which is otherwise kept.")
@click.option("--suffix", default=".bsp.h5", show_default=True, help="Of the files in a folder.")
@click.option("-f", "--force", is_flag=True, help="Overwrite an existing file or group.")
@click.option(
    "--check",
    type=click.Choice(["structure"], case_sensitive=False),
    callback=lambda context, option, value: value or True,
    help="Skip the source's checksums, and check only its structure.",
)
@options.threads
@options.reading
def convert(
    paths: tuple[str, ...], compress: bool, suffix: str, force: bool, **keywords: Any
) -> None:
    """Convert SOURCE to TARGET, or many sources into the folder TARGET.

    The suffix picks the kind of file to write: .bsp.h5, .bsp.npz, .zarr, .bspnpy, .mtx, .tns
    (both also with .gz, .bz2 or .xz), .npz (SciPy), .npy, .mat or .h5ad. A name that ends in
    .10x or _bc_matrix gives a 10x folder. A suffix that names no kind of file gives HDF5.

    \b
    Examples:
      binsparse convert bcsstk13.mtx bcsstk13.bsp.h5
      binsparse convert filtered_feature_bc_matrix/ cells.bsp.h5 --transpose -z
      binsparse convert pbmc.h5ad counts.mtx.gz --group layers/counts
      binsparse convert *.mtx converted/
    """
    if len(paths) < 2:
        raise click.UsageError("give a source and a target")
    if "-" in paths:
        raise click.UsageError("standard input and output are not used; name a file, or ./-")
    sources, target = paths[:-1], paths[-1]
    started = time.perf_counter()
    keywords["compression"] = keywords["compression"] or ("gzip" if compress else None)
    into_folder = _is_folder(target) or (len(sources) > 1 and not KNOWN_SUFFIX.search(target))
    if len(sources) > 1 and not into_folder:
        raise click.UsageError(
            f"several sources need a folder as the target, not {file_name(target)}"
        )
    with showing_notes():
        if into_folder:
            failed, read, written = _convert_many(sources, target, suffix, force, keywords)
            subject = f"{len(sources) - len(failed)} of {len(sources)} files", target
        else:
            failed, subject = [], (sources[0], target)
            read, written = _convert(sources[0], target, force, keywords)
    for error in failed:
        fail(error)
    sizes = [f" ({byte_size(size)})" if size else "" for size in (read, written)]
    seconds = time.perf_counter() - started
    names = [inert(file_name(name)) for name in subject]
    say(f"{names[0]}{sizes[0]} -> {names[1]}{sizes[1]} in {seconds:.2f} s")
    if failed:
        click.get_current_context().exit(2)


def _is_folder(target: str) -> bool:
    named_as_file = target.rstrip("/\\").lower().endswith(FOLDER_CONTAINERS)
    return not named_as_file and (target.endswith(("/", os.sep)) or os.path.isdir(target))


def _size(path: str) -> int:
    if os.path.isdir(path):
        return sum(file.stat().st_size for file in Path(path).rglob("*") if file.is_file())
    return os.path.getsize(path) if os.path.exists(path) else 0


def _is_taken(target: str, group: str | None) -> bool:
    if "://" not in target and not (group and os.path.exists(target)):
        return os.path.exists(target)
    try:
        with binsparse.open(target) as file:
            return not group or group in file
    except FileNotFoundError:
        return False
    except binsparse.FormatError:
        return True


def _convert(source: str, target: str, force: bool, keywords: dict[str, Any]) -> tuple[int, int]:
    group = keywords["target_group"]
    if not force and _is_taken(target, group):
        what = f"Already has the group {group!r}" if group else "Already exists"
        raise FileExistsError(errno.EEXIST, f"{what}; --force overwrites it", target)
    read = _size(source)
    binsparse.convert(source, target, progress=True, **keywords)
    return read, _size(target)


def _convert_many(
    sources: tuple[str, ...], folder: str, suffix: str, force: bool, keywords: dict[str, Any]
) -> tuple[list[Exception], int, int]:
    if "://" not in folder:
        os.makedirs(folder, exist_ok=True)
    failed: list[Exception] = []
    # Even with --force, no result may overwrite another, or a source that is still to be read.
    origins = {os.path.realpath(source).casefold(): source for source in sources}
    read = written = 0
    for source in sources:
        stem = KNOWN_SUFFIX.sub("", os.path.basename(os.path.abspath(file_name(source))))
        target = os.path.join(folder, f"{stem}.{suffix.lstrip('.')}")
        try:
            if (other := origins.setdefault(os.path.realpath(target).casefold(), source)) != source:
                cause = f"Not converted, as {target} belongs to {file_name(other)}"
                raise FileExistsError(errno.EEXIST, cause, source)
            sizes = _convert(source, target, force, keywords)
        except FAILURES as error:
            failed.append(error)
        else:
            read, written = read + sizes[0], written + sizes[1]
    return failed, read, written
