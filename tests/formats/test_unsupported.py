"""Kinds of file that are refused by name."""

import gzip
import lzma
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import binsparse as bsp

R_STREAM = b"X\n\0\0\0\3\0\4\3\1\0\3\5\0"


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (R_STREAM, r"R's \.rds format.*writeMM"),
        (b"A\n3\n262913\n197888\n", r"R's \.rds format"),
        (b"RDX3\n" + R_STREAM, r"R's \.RData format"),
        (b"# Created by Octave\n# name: A\n# type: matrix\n1 2\n", "Octave's text.*save -v7"),
        (b"ARROW1\0\0\xff\xff", "Arrow's Feather.*Parquet"),
        (b"Octave-1-L\0\1\0\0\0A", "Octave's binary.*save -v7"),
    ],
)
def test_the_content_tells(data, cause, pack):
    Path("a.dat").write_bytes(pack(data))
    with pytest.raises(bsp.FormatError, match=rf"^a\.dat: this is {cause}"):
        bsp.load("a.dat")


def test_the_suffix_tells_where_the_compression_hides_the_content():
    Path("a.RDS").write_bytes(b"\x28\xb5\x2f\xfd\0\x58")
    with pytest.raises(bsp.FormatError, match="one of R's formats"):
        bsp.load("a.RDS")


def test_an_excel_workbook_is_no_archive_to_unpack():
    with zipfile.ZipFile("a.xlsx", "w") as book:
        for name in ("[Content_Types].xml", "xl/workbook.xml", "xl/worksheets/sheet1.xml"):
            book.writestr(name, "<a/>")
    with pytest.raises(bsp.FormatError, match=r"Excel workbook.*CSV"):
        bsp.load("a.xlsx")


@pytest.mark.parametrize("names", ["data indices indptr", "adj_indices adj_indptr", "row col val"])
def test_a_layout_made_by_hand_is_only_a_dict_of_arrays(names):
    np.savez("a.npz", **dict.fromkeys(names.split(), np.zeros(1, int)))
    assert set(bsp.load("a.npz")) == set(names.split())
    with pytest.raises(bsp.FormatError, match=r"^a\.npz: .*laid out by numpy\.savez"):
        bsp.convert("a.npz", "a.h5")


def test_h5seurat_is_only_a_dict_of_arrays():
    with h5py.File("a.h5seurat", "w") as file:
        file["cell.names"], file["assays/RNA/counts/data"] = ["a"], [1.0]
    assert bsp.load("a.h5seurat")["cell.names"].tolist() == ["a"]
    with pytest.raises(bsp.FormatError, match="this is an h5Seurat file"):
        bsp.convert("a.h5seurat", "a.h5")
