"""Other binary formats, written here by their own libraries where one is at hand."""

import gzip
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from support import assert_same, random_csr
from support.tenx import CELLS, GENES, write_10x

import binsparse as bsp


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia"])
def test_scipy_npz(tiny_blocks, format, compressed):
    A = random_csr().asformat(format)
    scipy.sparse.save_npz("a.npz", A, compressed)
    assert_same(bsp.load("a.npz"), A)
    bsp.convert("a.npz", "b.npz", compression="gzip" if compressed else None)
    assert_same(scipy.sparse.load_npz("b.npz"), A)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        (scipy.sparse.coo_array, (6,)),
        (scipy.sparse.csr_array, (6,)),
        (scipy.sparse.coo_array, (1, 2, 3)),
    ],
)
def test_scipy_npz_of_other_ranks(kind, shape):
    if len(shape) > 2 and np.lib.NumpyVersion(scipy.__version__) < "1.16.0":
        pytest.skip("this SciPy saves only two of the axes")
    A = kind(np.arange(6).reshape(shape))
    scipy.sparse.save_npz("a.npz", A)
    assert_same(bsp.load("a.npz"), A)


@pytest.mark.parametrize("format", ["csr", "bsr"])
def test_bad_indices_never_reach_scipy(format):
    A = random_csr().asformat(format)
    A.indices[3] = 10**6
    scipy.sparse.save_npz("a.npz", A)
    with pytest.raises(bsp.FormatError, match=r"^a\.npz: .*ind"):
        bsp.load("a.npz", check=False)


def test_the_content_tells_the_kinds_of_npz_apart():
    bsp.save("a.bsp.npz", random_csr())
    assert "binsparse" in np.load(Path("a.bsp.npz").rename("a.npz"), allow_pickle=False).files
    assert_same(bsp.load("a.npz"), random_csr())
    np.savez("b.npz", x=np.arange(2))
    assert bsp.load("b.npz")["x"].tolist() == [0, 1]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [">i2", "bool", "c8"])
def test_npy(order, dtype):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype, order=order)
    np.save("a.npy", array)
    bsp.convert("a.npy", "b.npy")
    for loaded in (bsp.load("a.npy", mmap=True), np.load("b.npy")):
        assert_same(loaded, array.astype(array.dtype.newbyteorder("=")))


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_matlab_5(compression):
    A = random_csr()
    variables = {
        "Problem": {"A": A, "b": np.ones((2, 1), "i2"), "notes": "text", "aux": {"z": A * 1j}},
        "mask": A > 50,
        "cells": np.array([np.ones(2), "x"], object),
    }
    scipy.io.savemat("a.mat", variables, do_compression=bool(compression))
    assert_same(bsp.load("a.mat"), A)
    assert_same(bsp.load("a.mat", group="Problem.aux.z"), A * 1j)
    assert_same(bsp.load("a.mat", group="Problem/b"), np.ones((2, 1), "i2"))
    assert_same(bsp.load("a.mat", group="mask"), A > 50)
    bsp.convert("a.mat", "b.mat", target_group="S.M", compression=compression)
    assert_same(scipy.io.loadmat("b.mat")["S"]["M"][0, 0], A)
    with pytest.raises(bsp.ConversionError, match="cannot be added"):
        bsp.save("b.mat", A, group="other")


def test_several_matrices_are_listed():
    scipy.io.savemat("a.mat", {"x": np.eye(2), "y": np.eye(3)})
    for action in (bsp.load, lambda name: bsp.convert(name, "b.h5")):
        with pytest.raises(bsp.FormatError, match=r"a\.mat: it holds 'x', 'y'; choose one"):
            action("a.mat")
    with pytest.raises(KeyError, match="there is no 'z'; there is 'x', 'y'"):
        bsp.load("a.mat", group="z")
    assert bsp.load("a.mat", keys=["y"])["y"].shape == (3, 3)


def write_matlab_73(path, A, title=b"MATLAB 7.3 MAT-file"):
    with h5py.File(path, "w", userblock_size=512) as file:
        problem = file.create_group("Problem")
        problem.attrs["MATLAB_class"] = np.bytes_("struct")
        sparse = problem.create_group("A")
        sparse.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(A.shape[0]))
        for name, array in {"jc": A.indptr, "ir": A.indices}.items():
            sparse.create_dataset(name, data=array.astype("u8"), compression=3)
        sparse["data"] = np.rec.fromarrays([A.data.real, A.data.imag], names="real,imag")
        file["flags"] = np.uint8([[1, 0, 1]])
        file["flags"].attrs["MATLAB_class"] = np.bytes_("logical")
        file["none"] = np.uint64([0, 3])
        file["none"].attrs.update(MATLAB_class=np.bytes_("single"), MATLAB_empty=1)
    with open(path, "r+b") as file:
        file.write(title.ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize("title", [b"MATLAB 7.3 MAT-file", b"MATLAB 7.0 MAT-file"])
def test_matlab_73(title):
    A = random_csr().tocsc() * (1 + 2j)
    write_matlab_73("a.mat", A, title)
    assert_same(bsp.load("a.mat", group="Problem.A"), A)
    assert_same(bsp.load("a.mat", group="flags"), [[True], [False], [True]])
    assert_same(bsp.load("a.mat", group="none"), np.zeros((0, 3), "f4"))


@pytest.mark.parametrize("source", ["v2.h5", "v3.h5", "v2", "v3"])
def test_10x_keeps_its_labels_through_a_transpose(tiny_blocks, source):
    A = random_csr(dtype="int64").tocsc()
    if source.endswith(".h5"):
        write_10x(source, A, "matrix" if source == "v3.h5" else "hg19")
    else:
        Path(source).mkdir()
        prefix, suffix, pack = (
            ("GSM1_", ".gz", gzip.compress) if source == "v3" else ("", "", bytes)
        )
        bsp.save(f"{source}/{prefix}matrix.mtx{suffix}", A)
        tables = {
            "features" if suffix else "genes": [f"{gene}\tX" for gene in GENES],
            "barcodes": CELLS,
        }
        for name, lines in tables.items():
            Path(f"{source}/{prefix}{name}.tsv{suffix}").write_bytes(
                pack("\r\n".join(lines).encode())
            )
    assert_same(bsp.load(source), A)
    bsp.convert(source, "cells.h5", transpose=True)
    bsp.convert("cells.h5", "genes.h5", transpose=True)
    for name, matrix, rows, columns in [
        ("cells.h5", A.T, CELLS, GENES),
        ("genes.h5", A, GENES, CELLS),
    ]:
        assert_same(bsp.load(name), matrix)
        labels = bsp.load(name, group="labels")
        assert (labels["row_names"].tolist(), labels["column_names"].tolist()) == (rows, columns)


def test_10x_with_two_genomes_or_the_wrong_labels():
    write_10x("a.h5", random_csr(31).tocsc(), "hg19")
    write_10x("a.h5", random_csr().tocsc(), "mm10")
    with pytest.raises(bsp.FormatError, match="'hg19', 'mm10'"):
        bsp.load("a.h5")
    with pytest.raises(bsp.FormatError, match="30 row names for shape"):
        bsp.convert("a.h5", "b.h5", group="hg19")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
def test_anndata(tiny_blocks, name):
    anndata = pytest.importorskip("anndata")
    A = random_csr(dtype="float32")
    data = anndata.AnnData(A, layers={"by column": A.tocsc() * 2, "dense": A.toarray()})
    data.obs_names, data.var_names, data.uns["n"], data.raw = GENES, CELLS, 3, data
    (data.write_h5ad if name.endswith("h5ad") else data.write_zarr)(name)
    for group, expected in {
        None: A,
        "layers/by column": A * 2,
        "layers/dense": A,
        "raw/X": A,
    }.items():
        assert_same(bsp.load(name, group=group), expected)
    assert bsp.load(name, group="uns")["n"] == 3
    with bsp.open(name) as file:
        assert_same(file["X"][3:9], A[3:9])
    bsp.convert(name, "a.h5", group="layers/dense", format="CSR")
    assert bsp.load("a.h5").nnz == A.nnz
    assert bsp.load("a.h5", group="labels/column_names").tolist() == CELLS


@pytest.mark.parametrize("name", ["a.h5mu", "a.pt", "a.tar.gz"])
def test_kinds_that_are_only_read(name):
    with pytest.raises(bsp.ConversionError, match="only read"):
        bsp.save(name, np.eye(2))


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_torch_files():
    torch = pytest.importorskip("torch")
    A = torch.tensor(random_csr().toarray())
    for legacy in (False, True):
        torch.save(A.to_sparse(), "a.pt", _use_new_zipfile_serialization=not legacy)
        assert_same(bsp.load("a.pt"), A.numpy())
    torch.save({"layers": [A.to_sparse_csr(), A.half()], "step": 3}, "a.pt")
    assert bsp.load("a.pt", group="layers/0").format == "csr"
    assert_same(bsp.load("a.pt", group="layers.1"), A.float().numpy())
    torch.save({"x": A, "y": Trap()}, "a.pt")
    with pytest.raises(bsp.FormatError, match="weights_only"):
        bsp.load("a.pt")
    assert not Path("sprung").exists()


def test_plain_arrays_are_converted_or_listed_but_never_just_copied():
    np.savez("one.npz", a=np.eye(2))
    bsp.convert("one.npz", "a.h5", format="CSR")
    assert bsp.info("a.h5").format == "CSR"
    np.savez("two.npz", a=np.eye(2), b=np.eye(3))
    with pytest.raises(bsp.FormatError, match="it holds 'a', 'b'"):
        bsp.convert("two.npz", "a.h5")


def test_another_tools_file_is_listed_but_not_added_to():
    write_10x("a.h5", random_csr().tocsc())
    assert bsp.info("a.h5", recursive=True).members[0].format == "CSC"
    with pytest.raises(bsp.ConversionError, match="only read"):
        bsp.save("a.h5", np.eye(2), group="x")
    bsp.save("a.npz", random_csr())
    assert bsp.info("a.npz", recursive=True).format == "CSR"


@pytest.mark.parametrize("fill", [0.0, 7.0, np.nan])
@pytest.mark.parametrize("axes", [None, (0,), (1,), (0, 2), (1, 2)])
@pytest.mark.parametrize("shape", [(4, 6), (4, 3, 2)])
def test_pydata_npz_keeps_its_fill(shape, axes, fill):
    sparse = pytest.importorskip("sparse")
    array = np.where(np.arange(24) % 5 < 3, fill, np.arange(24)).reshape(shape)
    saved = sparse.COO.from_numpy(array, fill_value=fill)
    axes = axes and [axis for axis in axes if axis < len(shape)]
    if axes:  # From its arrays, since pydata's own conversion takes seconds to compile.
        moved = np.moveaxis(np.arange(24).reshape(shape), axes, range(len(axes)))
        rows = moved.reshape(np.take(shape, axes).prod(), -1)
        kept = scipy.sparse.csr_array(np.where(rows % 5 < 3, 0.0, rows))
        arrays = kept.data, kept.indices, kept.indptr
        saved = sparse.GCXS(arrays, shape, compressed_axes=axes, fill_value=fill)
    sparse.save_npz("a.npz", saved)
    assert_same(bsp.load("a.npz", to="numpy"), array)
    if fill:
        with pytest.raises(bsp.ConversionError, match="fill value"):
            bsp.load("a.npz")


def write_cells_73(path, cells, runs):
    with h5py.File(path, "w", userblock_size=512) as file:

        def put(name, data, kind="double"):
            dataset = file.create_dataset(name, data=data.T)
            if kind:
                dataset.attrs["MATLAB_class"] = np.bytes_(kind)
            return dataset.ref

        def references(name, arrays):
            found = [put(f"#refs#/{name}{n}", array) for n, array in enumerate(arrays.flat)]
            return np.array(found, h5py.ref_dtype).reshape(arrays.shape)

        put("y", np.ones((1, 1)))
        put("X", references("cell", cells), "cell")
        put("runs/K", references("run", runs["K"]), None)
        file["runs"].attrs["MATLAB_class"] = np.bytes_("struct")
    with open(path, "r+b") as file:
        file.write(b"MATLAB".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize("version", [5, 7.3])
def test_matrices_in_cells_and_struct_arrays_are_not_skipped(version):
    cells, runs = np.empty((2, 2), object), np.empty((1, 2), [("K", object)])
    for number in range(4):
        cells[number % 2, number // 2] = runs["K"][0, number % 2] = np.full((1, 3), number + 1.0)
    if version == 5:
        scipy.io.savemat("a.mat", {"X": cells, "runs": runs, "y": np.ones((1, 1))})
    else:
        write_cells_73("a.mat", cells, runs)
    with pytest.raises(bsp.FormatError, match=r"'X\{1\}', .*'runs\(2\)\.K', 'y'; choose"):
        bsp.load("a.mat")
    for name, value in {"X{2}": 2.0, "X{3}": 3.0, "runs(1).K": 3.0, "runs(2).K": 4.0}.items():
        assert_same(bsp.load("a.mat", group=name), np.full((1, 3), value))


def test_octaves_logical_sparse_matrix_is_not_taken_for_its_indices():
    scipy.io.savemat("a.mat", {"A": scipy.sparse.csc_array(np.ones((3, 2), bool)), "b": 2.0})
    data = bytearray(Path("a.mat").read_bytes())
    data[144] = 9  # The class, which Octave gives as uint8.
    Path("a.mat").write_bytes(data)
    with pytest.raises(bsp.FormatError, match=r"'A'.*Octave"):
        bsp.load("a.mat", group="A")
    assert bsp.load("a.mat", group="b") == 2


@pytest.mark.parametrize("line", ['"{0}"\t"{1}"', '"{0}" "{1}"', "{2}\t{1}", "{0},{1}"])
def test_row_numbers_are_not_10x_names(line):
    Path("sample").mkdir()
    bsp.save("sample/left_matrix.mtx", random_csr())
    for name, names in {"all_genes": GENES, "left_barcodes": CELLS}.items():
        lines = [line.format(n + 1, name, n) for n, name in enumerate(names)]
        Path(f"sample/{name}.tsv").write_text("\n".join(lines))
    bsp.convert("sample", "a.h5")
    labels = bsp.load("a.h5", group="labels")
    assert (labels["row_names"].tolist(), labels["column_names"].tolist()) == (GENES, CELLS)


def write_anndata(**matrices):
    with h5py.File("a.h5ad", "w") as file:
        file.attrs["encoding-type"] = "anndata"
        file.update(matrices)
        file["obs/name"], file["obs/__categories/name"] = [1, 0], ["first", "second"]
        file["obs"].attrs["_index"] = "name"
        file["obs/name"].attrs["categories"] = file["obs/__categories/name"].ref
        if isinstance(matrices.get("X"), h5py.Empty):
            file["X"].attrs["encoding-type"] = "null"


def test_codes_are_not_anndata_names():
    write_anndata(X=np.eye(2))
    bsp.convert("a.h5ad", "a.h5")
    assert bsp.load("a.h5", group="labels/row_names").tolist() == ["second", "first"]


@pytest.mark.parametrize("x", [{}, {"X": h5py.Empty("f4")}])
def test_only_a_layer_stands_in_for_an_absent_x(x):
    write_anndata(**x, **{"layers/counts": np.eye(2)})
    assert_same(bsp.load("a.h5ad"), np.eye(2))
    with pytest.raises(KeyError, match="there is no 'X'; there is 'layers/counts'"):
        bsp.load("a.h5ad", group="X")
    write_anndata(**x, **{"obsm/X_pca": np.eye(2)})
    with pytest.raises(bsp.FormatError, match="'obsm/X_pca'; choose"):
        bsp.load("a.h5ad")
    write_anndata(**x, **{"raw/X": np.eye(2)})
    with pytest.raises(bsp.FormatError, match="'raw/X'; choose"):
        bsp.load("a.h5ad")
    write_anndata(**{"X/parts": np.ones(2), "layers/counts": np.eye(2)})
    with pytest.raises(bsp.FormatError, match="'X': the encoding"):
        bsp.load("a.h5ad")


def names_in(**lists):
    Path("sample").mkdir()
    bsp.save("sample/s1_matrix.mtx", np.eye(2), format="COO")
    for name, lines in lists.items():
        Path(f"sample/{name}.tsv").write_text(lines)
    bsp.convert("sample", "a.h5")
    return {key: names.tolist() for key, names in bsp.load("a.h5", group="labels").items()}


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        (
            {"s1_barcodes": "a\nb", "s2_barcodes": "c\nd", "s2_genes": "g\nh"},
            {"column_names": "a b"},
        ),
        ({"barcodes": "a\nb", "features": "g\nh"}, {"column_names": "a b", "row_names": "g h"}),
        ({"s1_barcodes": "0\ta\n7\tb"}, {"column_names": "a b"}),
        ({"s1_genes": '"1" "g" "A"\n"2" "h" "B"'}, {"row_names": "g h", "row_symbols": "A B"}),
        ({"s1_genes": "0,g,A\n1,h,B"}, {"row_names": "g h", "row_symbols": "A B"}),
        ({"s1_features": "chr1\t10\t20\nchr1\t30\t40"}, {"row_names": "chr1:10-20 chr1:30-40"}),
        ({"s1_features": "1\t10\t20\n7\t30\t40"}, {"row_names": "1:10-20 7:30-40"}),
    ],
)
def test_10x_names_come_from_the_right_list_and_column(lists, expected):
    assert names_in(**lists) == {key: names.split() for key, names in expected.items()}


def test_numbers_that_may_be_identifiers_are_kept_with_a_note(caplog):
    assert names_in(s1_genes="1\tA\n9\tB") == {"row_names": ["1", "9"], "row_symbols": ["A", "B"]}
    assert "the names are the numbers in the first column" in caplog.text
