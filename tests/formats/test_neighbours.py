"""Folders that are nearly 10x's, Loom and PETSc."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from support import assert_same

import binsparse as bsp

WIDE, SQUARE = np.array([[1, 0, 2], [0, 3, 0]]), np.array([[1, 2], [0, 3]])


def write(files):
    for name, content in files.items():
        os.makedirs(Path(name).parent, exist_ok=True)
        if isinstance(content, str):
            Path(name).write_text(content)
        else:
            scipy.io.mmwrite(name, scipy.sparse.coo_array(content), symmetry="general")


def names(source, **options):
    T = bsp.load(source, to="tensor", **options)
    return [None if own is None else "".join(own) for own in T.labels]


@pytest.mark.parametrize("A", [WIDE, SQUARE])
@pytest.mark.parametrize(
    ("files", "heads"),
    [
        ("cells_x_genes.mtx cells_x_genes.barcodes.txt cells_x_genes.genes.txt", ("", "")),
        ("spliced.mtx spliced.barcodes.txt spliced.genes.txt", ("", "")),
        (
            "count_matrix.mtx cell_metadata.csv all_genes.csv",
            ("bc_wells,sample\n", "gene_id,gene_name\n"),
        ),
        ("DGE.mtx cell_metadata.csv all_genes.csv", ("bc_wells,sample\n", "gene_id,gene_name\n")),
    ],
)
def test_cells_by_genes(A, files, heads):
    matrix, *lists = (f"out/{name}" for name in files.split())
    ids, tail = ["ab", "ghi"[: A.shape[1]]], ",x\n" if heads[0] else "\n"
    write(
        {matrix: A}
        | {n: head + tail.join([*own, ""]) for n, head, own in zip(lists, heads, ids, strict=True)}
    )
    assert names("out") == names(matrix) == ids


def test_the_lengths_outweigh_the_names_of_the_files():
    write({"s/matrix.mtx": WIDE, "s/barcodes.tsv": "a\nb", "s/features.tsv": "g\nh\ni"})
    assert names("s") == ["ab", "ghi"]


def test_a_square_matrix_of_no_known_tool_is_refused():
    write({"s/counts.mtx": SQUARE, "s/barcodes.csv": "a\nb", "s/genes.csv": "g\nh"})
    with pytest.raises(bsp.FormatError, match="both as genes by cells and as cells by genes"):
        bsp.convert("s", "a.h5")


def test_matrices_that_share_their_lists():
    write({"s/barcodes.tsv": "a\nb\nc", "s/features.tsv": "g\nh"})
    write({"s/matrix.mtx": WIDE, "s/UniqueAndMult-EM.mtx": 2 * WIDE})
    assert_same(bsp.load("s"), WIDE)
    assert_same(bsp.load("s", group="UniqueAndMult-EM"), 2 * WIDE)
    assert names("s", group="UniqueAndMult-EM") == ["gh", "abc"]
    lists = {"barcodes": "a\nb", "genes": "g\nh\ni", "genes.names": "G\nH\nI"}
    write({f"k/cells_x_genes.{name}.txt": text for name, text in lists.items()})
    write({f"k/cells_x_genes.{name}.mtx": WIDE for name in ("mature", "nascent")})
    with pytest.raises(bsp.FormatError, match=r"cells_x_genes.mature'.*choose one"):
        bsp.load("k")
    T = bsp.load("k", group="cells_x_genes.nascent", to="tensor")
    assert T.annotations[1]["symbols"].tolist() == [*"GHI"]


def test_files_are_joined_by_the_lists_beside_them_on_a_stated_axis():
    for sample, genes in ("S1", "g\nh"), ("S2", "h\ng"):
        write(
            {
                f"{sample}_matrix.mtx": WIDE,
                f"{sample}_genes.tsv": genes,
                f"{sample}_barcodes.tsv": "a\nb\nc",
            }
        )
    paths = ["S1_matrix.mtx", "S2_matrix.mtx"]
    assert_same(bsp.concat(paths, 1, join="inner")[...], np.hstack([WIDE, WIDE[::-1]]))
    with pytest.raises(bsp.ConversionError, match="say which axis"):
        bsp.concat(paths)


def test_another_matrixs_lists_give_no_names(caplog):
    write({"graph.mtx": np.eye(7), "barcodes.tsv": "a\nb\nc", "features.tsv": "g\nh"})
    assert names("graph.mtx") == [None, None]
    assert "gets no names" in caplog.text


def test_loom():
    with h5py.File("a.loom", "w") as file:
        file["matrix"], file["layers/spliced"] = WIDE.astype("f4"), 2 * WIDE
        file["row_attrs/Gene"] = np.array(["g", "&#945;"], "S")
        file["col_attrs/CellID"] = np.array([*"abc"], h5py.string_dtype())
        file["col_attrs/umap"] = np.eye(3, 2)
        for name, items in {"a": [0, 2], "b": [1, 0], "w": [0.5, 2]}.items():
            file[f"col_graphs/knn/{name}"] = items
    assert names("a.loom") == names("a.loom", group="layers/spliced") == ["g\u03b1", "abc"]
    assert_same(bsp.load("a.loom", group="col_graphs/knn"), [[0, 0.5, 0], [0, 0, 0], [2, 0, 0]])
    bsp.convert("a.loom", "a.h5", format="CSC")
    T = bsp.load("a.h5", to="tensor")
    assert_same(T, WIDE.astype("f4"))
    assert_same(T.annotations[1]["umap"], np.eye(3, 2))
    assert_same(bsp.load("a.h5", group="layers/spliced"), 2 * WIDE)


def petsc_bytes(A, integer="i4"):
    A = scipy.sparse.csr_array(A)
    integers = np.r_[1211216, A.shape, A.nnz, np.diff(A.indptr), A.indices].astype(f">{integer}")
    return integers.tobytes() + A.data.astype(A.dtype.newbyteorder(">")).tobytes()


@pytest.mark.parametrize("integer", ["i4", "i8"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "c16"])
def test_petsc(integer, dtype):
    A, b = WIDE.astype(dtype), np.array([7, 8], dtype)
    vector = np.array([1211214, 2], f">{integer}").tobytes() + b.astype(f">{dtype}").tobytes()
    Path("system").write_bytes(petsc_bytes(A, integer) + vector)
    assert_same(bsp.load("system"), A)
    bsp.convert("system", "a.h5")
    assert_same(bsp.load("a.h5", group="vector"), b)


def test_a_damaged_petsc_file():
    good = petsc_bytes(WIDE.astype(float))
    for data, cause in (
        (good[:-1], "truncated"),
        (good[:19] + b"\x01" + good[20:], "lengths of the rows"),
    ):
        Path("a.dat").write_bytes(data)
        with pytest.raises(bsp.FormatError, match=f"a.dat.*{cause}"):
            bsp.load("a.dat")


def test_the_list_with_the_closest_name_is_a_matrix_s_own():
    lists = {
        "a_features.tsv": "g\nh\n",
        "a_barcodes.tsv": "x\ny\nz\n",
        "a_b_barcodes.tsv": "p\nq\nr\n",
    }
    write(
        {
            f"d/{name}": one
            for name, one in (lists | {"a_matrix.mtx": WIDE, "a_b_spliced.mtx": WIDE}).items()
        }
    )
    assert names("d", group="a_b_spliced") == ["gh", "pqr"]


def test_kallisto_s_equivalence_classes_have_only_barcodes():
    write({"d/cells_x_tcc.mtx": WIDE, "d/cells_x_tcc.barcodes.txt": "x\ny\n"})
    assert names("d") == ["xy", None]
