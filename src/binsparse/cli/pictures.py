"""A matrix's pattern as a grid of densities, and that grid as text or a PNG."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray

import binsparse

# However elongated the matrix, its shorter side gets this fraction of the available space.
THINNEST = 0.2
SHADES = " .:-=+*#%@"
#: Codes in the 256-colour terminal palette, from sparse to dense.
RAMP = (54, 61, 31, 37, 36, 71, 113, 149, 184, 226)


class Counts(NamedTuple):
    shape: tuple[int, int]
    #: The fraction of each cell's positions that hold an entry.
    density: NDArray[np.float64]
    total: int


def _grid(shape: tuple[int, int], room: tuple[int, int]) -> list[int]:
    scale = min(space / max(extent, 1) for space, extent in zip(room, shape, strict=True))
    return [
        max(min(extent, max(round(extent * scale), round(space * THINNEST))), 1)
        for space, extent in zip(room, shape, strict=True)
    ]


def _parts(tensor: Any) -> Iterator[NDArray[np.int64]]:
    """Yield the entries' coordinates, block by block where the file allows that cheaply."""
    descriptor = tensor.descriptor
    is_dense = not any(name.startswith("indices") for name in descriptor["data_types"])
    start = 0
    for block in [tensor.read(to="tensor")] if tensor.structure else tensor.blocks(to="tensor"):
        if is_dense:
            coordinates = np.array(np.nonzero(block.to("numpy") != block.fill_value))
        else:
            coordinates, _ = block.entries()
        for axis in np.flatnonzero(np.not_equal(block.shape, tensor.shape)):
            coordinates[axis] += start
            start += block.shape[axis]
        yield coordinates


def count_entries(tensor: Any, room: tuple[int, int]) -> Counts:
    shape: list[int] = [*tensor.shape, 1]
    rows, columns, depth = shape[0], shape[1], max(math.prod(shape[2:]), 1)
    grid = _grid((rows, columns), room)
    # Each cell spans a whole number of rows and columns; uneven cells would show as stripes.
    steps = [
        max(-(-extent // cells), 1) for extent, cells in zip((rows, columns), grid, strict=True)
    ]
    sizes = [
        np.diff(np.append(np.arange(0, max(extent, 1), step), max(extent, 1)))
        for extent, step in zip((rows, columns), steps, strict=True)
    ]
    height, width = map(len, sizes)
    counts = np.zeros(height * width, np.int64)
    for coordinates in _parts(tensor):
        cells = coordinates[0] // steps[0] * width
        if tensor.ndim > 1:
            cells += coordinates[1] // steps[1]
        counts += np.bincount(cells, minlength=counts.size)
    positions = np.outer(*(size.astype(float) for size in sizes)) * float(depth)
    return Counts((rows, columns), counts.reshape(height, width) / positions, int(counts.sum()))


def _levels(density: NDArray[np.float64], count: int) -> NDArray[np.int64]:
    """Map densities to levels 1 to `count` on a logarithmic scale, and empty cells to 0."""
    filled = density > 0
    levels = np.zeros(density.shape, np.int64)
    if filled.any():
        logs = np.log(density[filled])
        levels[filled] = count - np.round(
            (logs.max() - logs) / max(np.ptp(logs), 2.0) * (count - 1)
        )
    return levels


def _half_blocks(upper: int, lower: int) -> str:
    if upper and lower:
        return click.style("▀", fg=RAMP[upper - 1], bg=RAMP[lower - 1])
    return click.style("▀" if upper else "▄", fg=RAMP[upper + lower - 1]) if upper or lower else " "


def terminal_lines(counts: Counts, colour: bool) -> Iterator[str]:
    density = np.pad(counts.density, [(0, len(counts.density) % 2), (0, 0)])
    if colour:
        levels = _levels(density, len(RAMP)).tolist()
        rows = [
            "".join(map(_half_blocks, *pair))
            for pair in zip(levels[::2], levels[1::2], strict=True)
        ]
    else:
        levels = _levels(np.maximum(density[::2], density[1::2]), len(SHADES) - 1).tolist()
        rows = ["".join(SHADES[level] for level in row) for row in levels]
    rule = "─" * density.shape[1]
    yield from [f"┌{rule}┐", *(f"│{row}│" for row in rows), f"└{rule}┘"]
    if (filled := density[density > 0]).size:
        yield f"occupied cells are {100 * filled.min():.3g}% to {100 * filled.max():.3g}% full"


def write_png(counts: Counts, title: str, path: str) -> None:
    try:
        from matplotlib import colormaps
        from matplotlib.colors import ListedColormap, LogNorm
        from matplotlib.figure import Figure
    except ImportError:
        raise binsparse.BinsparseError("a PNG needs a package: pip install matplotlib") from None
    density, (rows, columns) = counts.density, counts.shape
    height, width = density.shape
    box = min(max(height / width, THINNEST), 1 / THINNEST)
    inches = max(height, width, 500) / 100 * 1.15
    figure = Figure(
        (max(inches * min(1 / box, 1) + 2, 6), inches * min(box, 1) + 1), 100, layout="compressed"
    )
    axes = figure.subplots()
    filled = density[density > 0] if density.any() else np.ones(1)
    image = axes.imshow(
        np.where(density > 0, density, np.nan),
        cmap=ListedColormap(colormaps["viridis"](np.linspace(0.75, 0, 192))),  # No pale yellow.
        norm=LogNorm(min(filled.min(), filled.max() / 10), filled.max()),
        extent=(0, max(columns, 1), max(rows, 1), 0),
        aspect="auto",
        interpolation="nearest",
    )
    axes.set_box_aspect(box)
    axes.locator_params(integer=True)
    axes.set_title(title, parse_math=False, fontsize=10)
    figure.colorbar(image, label="share of positions stored", shrink=0.8)
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The font may lack a letter of the file's name.
        figure.savefig(picture, format="png", bbox_inches="tight")
    Path(path).write_bytes(picture.getvalue())
