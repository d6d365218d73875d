"""10x folders as people share them, and as we write them."""

import gzip
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from click.testing import CliRunner
from support import assert_same, random_csr
from support.text import save_with_labels

import binsparse as bsp
from binsparse.cli import main

COUNTS = np.array([[1, 0, 2], [0, 3, 0]])
MATRIX = "%%MatrixMarket matrix coordinate integer general\n2 3 3\n1 1 1\n2 2 3\n1 3 2\n"
USUAL = {"matrix.mtx": MATRIX, "genes.tsv": "g\tG\nh\tH\n", "barcodes.tsv": "a\nb\nc\n"}
LABELS = {"row_names": ["g", "h"], "row_symbols": ["G", "H"], "column_names": ["a", "b", "c"]}


def folder(name, files=USUAL):
    os.makedirs(name, exist_ok=True)
    for file, text in files.items():
        data = text if isinstance(text, bytes) else text.encode()
        Path(name, file).write_bytes(gzip.compress(data) if file.endswith(".gz") else data)
    return name


def labels_of(source, group=None):
    bsp.convert(source, "out.h5", group=group)
    assert_same(bsp.load("out.h5"), COUNTS)
    return {key: names.tolist() for key, names in bsp.load("out.h5", group="labels").items()}


@pytest.mark.parametrize("kind", [None, "zip", "tar", "gztar"])
@pytest.mark.parametrize("codec", ["", ".gz"])
def test_nested_folders_and_archives(kind, codec):
    def packed():
        return shutil.make_archive("all", kind, base_dir="top") if kind else "top"

    files = {name + codec: text for name, text in USUAL.items()}
    folder("top/outs/filtered/hg19", files)
    assert labels_of(packed()) == LABELS
    folder("top/outs/raw", files | {f"barcodes.tsv{codec}": "x\ny\nz"})
    with pytest.raises(bsp.FormatError, match=r"filtered/hg19', '(outs/)?raw'; choose"):
        bsp.load(packed())
    assert labels_of(packed(), "raw" if kind else "outs/raw")["column_names"] == ["x", "y", "z"]


@pytest.mark.parametrize(
    "names",
    [
        "S1_matrix.mtx.gz S1_features.tsv.gz S1-barcodes.tsv",
        "matrix_S1.mtx genes_S1.txt barcodes_S1.csv.gz",
        "S1.counts.mtx S1.Genes.TSV S1.barcode.txt",
        "S1.mtx S1_genes.tsv S1_barcodes.tsv",
    ],
)
def test_the_names_that_people_give_the_files(names):
    assert labels_of(folder("s", dict(zip(names.split(), USUAL.values(), strict=True)))) == LABELS


def test_the_samples_of_one_tar_keep_their_own_lists(caplog):
    files = {f"{sample}_{name}": text for name, text in USUAL.items() for sample in ("S1", "S2")}
    folder("s", files | {"S2_genes.tsv": "i\nj", "S2_image.png": "x"})
    shutil.make_archive("all", "tar", "s")
    assert labels_of("all.tar", "S1") == LABELS
    assert labels_of("all.tar", "S2")["row_names"] == ["i", "j"]
    assert_same(bsp.load("all.tar", group="S2_matrix"), COUNTS)


def test_a_folder_of_other_matrices_is_not_10x():
    with pytest.raises(bsp.FormatError, match="not Zarr"):
        bsp.load(folder("s", {"a.mtx": MATRIX, "matrix_b.mtx": MATRIX}))


@pytest.mark.parametrize(
    "genes",
    [
        "gene_id\tgene_name\ng\tG\nh\tH",
        "\ufeffID;Symbol\r\n\r\ng;G\r\n;\r\nh;H\r\n",
        "Genes of sample 1\n\nGene ID,Name\ng, G\nh, H",
        "Genes of sample 1\ng\tG\nh\tH",
        '"V1"\t"V2"\n"1"\t"g"\t"G"\n"2"\t"h"\t"H"',
        ",0,1\n0,g,G\n1,h,H",
        "\tid\tsymbol\n4\tg\tG\n9\th\tH",
        '"symbol"\n"g"\t"G"\n"h"\t"H"',
        "# one\n# two\ng\tG\t\nh\tH\t",
        "g,G\nh,H",
        "symbol\tgene_id\nG\tg\nH\th",
        "notes\tid\tsymbol\n\tg\tG\n\th\tH",
    ],
)
def test_lists_of_genes(genes):
    assert labels_of(folder("s", USUAL | {"genes.tsv": genes})) == LABELS


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("barcodes.tsv", "x\na\nb\nc", {"column_names": "a b c"}),
        ("barcodes.tsv", "1,2\n1,3\n2,3", {"column_names": "1,2 1,3 2,3"}),
        ("barcodes.tsv", "a,1\nb,1\nc,1", {"column_names": "a,1 b,1 c,1"}),
        ("barcodes.tsv", "Barcode,Batch\na,1\nb,1\nc,2", {"column_batch": "1 1 2"}),
        ("genes.tsv", "id\tchr\tstart\ng\t1\t5\nh\t2\t9", {"row_names": "g h", "row_chr": "1 2"}),
        ("genes.tsv", "1\t10\t20\n2\t30\t40", {"row_names": "1:10-20 2:30-40"}),
        ("genes.tsv", "# id=x\nX\t10\t20\nX\t30\t40", {"row_names": "X:10-20 X:30-40"}),
        ("genes.tsv", "1\tA\tGene Expression\n2\tB\tPeaks", {"row_names": "1 2"}),
        ("genes.tsv", "g\tG\tPeaks\tX\t1\t2\nh\tH\tPeaks\tY\t3\t4", {"row_chromosomes": "X Y"}),
        ("genes.tsv", "ENSG01 G\nENSG02 H", {"row_names": "ENSG01 ENSG02", "row_symbols": "G H"}),
    ],
)
def test_what_the_columns_of_a_list_mean(file, text, expected):
    found = labels_of(folder("s", USUAL | {file: text}))
    assert {key: " ".join(found[key]) for key in expected} == expected


@pytest.mark.parametrize("genes", ["g\tG", "f\tF\ng\tG\nh\tH", "id\tname\ng\tG\nh\tH\nTotal\t2"])
def test_a_list_of_the_wrong_length_is_never_made_to_fit(genes):
    with pytest.raises(bsp.FormatError, match=r"^s.genes\.tsv: it has \d lines, but .* 2 features"):
        labels_of(folder("s", USUAL | {"genes.tsv": genes}))


def test_doubts_about_a_list_are_noted(caplog):
    labels_of(folder("s", USUAL | {"genes.tsv": "gene\ng"}))
    assert "'gene' looks like a header" in caplog.text


def test_names_that_are_not_utf8_are_refused():
    with pytest.raises(bsp.FormatError, match=r"genes\.tsv: line 2: the text is not UTF-8"):
        labels_of(folder("s", USUAL | {"genes.tsv": b"g\n\xe9"}))


def test_types_are_not_names():
    with pytest.raises(bsp.FormatError, match="first column holds the features' types"):
        labels_of(folder("s", USUAL | {"genes.tsv": "Gene Expression\tg\nPeaks\th"}))


def test_an_error_names_the_member_and_its_line():
    shutil.make_archive("a", "zip", folder("s", USUAL | {"matrix.mtx": MATRIX[:-2] + "x\n"}))
    with pytest.raises(bsp.FormatError, match=r"^a\.zip/matrix\.mtx: line 5"):
        bsp.load("a.zip")


@pytest.mark.parametrize("format", ["CSR", "CSC", "dense"])
@pytest.mark.parametrize(("dtype", "read_as"), [("uint8", "i8"), ("bool", "i8"), ("f4", "f8")])
def test_scipy_reads_the_matrix_that_we_write(tiny_blocks, format, dtype, read_as):
    A = random_csr(9, 5, 0.5, dtype)
    bsp.save("a.10x", A, format=format)
    assert scipy.io.mminfo("a.10x/matrix.mtx.gz")[3::2] == ("coordinate", "general")
    assert_same(scipy.io.mmread("a.10x/matrix.mtx.gz", spmatrix=False), A.astype(read_as))
    assert_same(bsp.load("a.10x"), A.astype(read_as))


def test_names_go_through_anndata_and_back_by_the_command():
    pandas = pytest.importorskip("pandas")
    folder("s")
    for command in ("s a.h5ad -t", "a.h5ad b_bc_matrix/ -t", "a.h5ad b_bc_matrix -t --force"):
        result = CliRunner().invoke(main, f"convert {command}")
        assert (result.exit_code, "note" in result.output) == (0, False)
    features, barcodes = (
        pandas.read_csv(f"b_bc_matrix/{name}.tsv.gz", header=None, sep="\t").to_numpy().tolist()
        for name in ("features", "barcodes")
    )
    assert features == [["g", "G", "Gene Expression"], ["h", "H", "Gene Expression"]]
    assert barcodes == [["a"], ["b"], ["c"]]
    assert labels_of("b_bc_matrix") == LABELS | {"row_types": ["Gene Expression"] * 2}


def write_labelled(genes, cells):
    labels = [{kind: np.array(names) for kind, names in axis.items()} for axis in (genes, cells)]
    save_with_labels("a.10x", COUNTS, labels)


def test_odd_names_that_survive(caplog):
    cells = ["#a, b", "=é; c", "'d' e"]
    write_labelled({"names": [0, 1]}, {"names": cells, "size": [1, 2, 3]})
    found = labels_of("a.10x")
    assert (found["row_names"], found["column_names"]) == (["0", "1"], cells)
    assert caplog.messages == ["a.10x: barcodes.tsv.gz has no place for the labels 'size'"]


@pytest.mark.parametrize("name", ["a\tb", 'a"b', "a\nb", "a\rb", " a", ""])
def test_names_that_would_change_are_refused(name):
    with pytest.raises(bsp.ConversionError, match=r"barcodes\.tsv\.gz cannot hold the label"):
        write_labelled({}, {"names": ["x", name, "z"]})


def test_what_else_a_folder_cannot_hold():
    for array in (np.ones((1, 1), complex), np.ones(2), np.full((1, 1), 2**63, "u8")):
        with pytest.raises(bsp.ConversionError, match=r"^b\.10x: "):
            bsp.save("b.10x", array)
    assert os.listdir() == []
    with pytest.raises(bsp.ConversionError, match="taken for row numbers"):
        write_labelled({}, {"names": ["1 a", "2 b", "3 c"]})
    with pytest.raises(FileExistsError, match="not replaced"):
        bsp.save(folder("c.10x", {"notes.txt": "mine"}), COUNTS)
