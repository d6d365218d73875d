"""The layouts of AnnData's older releases, and of MuData."""

import h5py
import numpy as np
import pytest
from support import assert_same

import binsparse as bsp


def labels_of(source, **options):
    bsp.convert(source, "out.h5", **options)
    return {key: names.tolist() for key, names in bsp.load("out.h5", group="labels").items()}


@pytest.mark.parametrize("text", ["S2", h5py.string_dtype()])
@pytest.mark.parametrize("index", ["index", "barcode"])
def test_release_0_6_has_tables_of_records(index, text, caplog):
    with h5py.File("a.h5ad", "w") as file:
        file["X"] = np.eye(2)
        file["obs"] = np.array([("é".encode(), 1), (b"b", 2)], [(index, text), ("n", "i4")])
        file["var"] = np.array([("g",), ("h",)], [("index", "S1")])
        file["obsm"] = np.zeros(2, [("X_pca", "f4", 3)])
    assert labels_of("a.h5ad") == {
        "row_names": ["é", "b"],
        "column_names": ["g", "h"],
        "row_n": [1, 2],
        "row_X_pca": [[0, 0, 0]] * 2,
    }
    assert not caplog.messages


def add_tables(group, **columns):
    for table, names in {"obs": ["a", "b"], "var": ["g", "h"]}.items():
        group[f"{table}/_index"] = names
        group[table].attrs["_index"] = "_index"
    group["var"].update(columns)


def test_a_sole_modality_is_the_default(caplog):
    with h5py.File("a.h5mu", "w") as file:
        add_tables(file)
        file["obsm/rna"], file["mod/rna/X"] = [True, True], np.eye(2)
        gaps = {"types/codes": [0, -1], "types/categories": ["x"]}
        add_tables(file["mod/rna"], symbols=["G", "H"], **gaps)
    bsp.convert("a.h5mu", "out.h5")
    genes = bsp.load("out.h5", to="tensor").annotations[1]
    assert (genes["symbols"].tolist(), genes["types"].tolist()) == (["G", "H"], ["x", None])
    assert caplog.messages == ["a.h5mu: not carried over to out.h5: 'obsm/rna'"]
    with h5py.File("a.h5mu", "r+") as file:
        file["mod/adt/X"] = np.ones((2, 1))
    with pytest.raises(bsp.FormatError, match="'mod/adt/X', 'mod/rna/X'; choose"):
        bsp.load("a.h5mu")
    assert_same(bsp.load("a.h5mu", group="mod/adt/X"), np.ones((2, 1)))


def test_release_0_6_keeps_what_only_looks_like_categories():
    with h5py.File("a.h5ad", "w") as file:
        file["X"] = np.eye(2)
        file["obs"] = np.array([("a", 1), ("b", 0)], [("index", "S1"), ("kind", "i1")])
        file["var"] = np.array([("g",), ("h",)], [("index", "S1")])
        file["uns/kind_categories"], file["uns/my_categories"] = [b"x", b"y"], [3, 4]
    bsp.convert("a.h5ad", "a.h5")
    assert bsp.load("a.h5", to="tensor").annotations[0]["kind"].tolist() == ["y", "x"]
    assert {key: one.tolist() for key, one in bsp.load("a.h5", group="uns").items()} == {
        "my_categories": [3, 4]
    }


def test_a_dot_in_a_layers_name_is_no_slash():
    bsp.save("a.h5ad", np.eye(2))
    with h5py.File("a.h5ad", "a") as file:
        file["layers/a.b"], file["layers/a/b"] = np.ones((2, 2)), np.zeros((2, 2))
    assert bsp.load("a.h5ad", group="layers/a.b").all()
    assert not bsp.load("a.h5ad", group="layers/a/b").any()
