"""Edge lists, CSV, TSV and Parquet."""

import gzip
import io
import sys

import numpy as np
import pytest
import scipy.sparse
from support import assert_same, random_csr
from support.text import assert_streams_as_it_opens, labels_of, load_text, save_with_labels

import binsparse as bsp
from binsparse.formats.text.tables import parquet, sniffing
from binsparse.formats.text.tables import table as table_module

arrow = pytest.importorskip("pyarrow")
arrow_csv, arrow_parquet = map(pytest.importorskip, ("pyarrow.csv", "pyarrow.parquet"))

WEIGHTED = [[0, 0, 2.5], [4, 0, 0]]
NAMED = [[1.5, 0], [3, 2]]
AWKWARD = [
    "007",
    "=1+1",
    "'=x",
    "'",
    "-2",
    "@a",
    ' a "b", c ',
    "t\tb",
    "#tag",
    "# c",
    "",
    "é",
    "NA",
]


@pytest.fixture(params=["whole", "in pieces"])
def either_way(request):
    if request.param == "in pieces":
        request.getfixturevalue("tiny_pieces")


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", " ", ", "])
@pytest.mark.parametrize(
    "form",
    [
        "0,2,2.5\n1,0,4",
        "row,col,value\n0,2,2.5\n1,0,3\n1,0,1\n",
        "\ufeffA,B,C\r\n\r\n0,2,2.5\r\n,,\r\n1.0,0,+4e0\r\n",
        'Sales,,\n\n"x","y","z"\r"0","2","2.5"\r1,0,4\r',
        "Sales by shop and item in the year 2024\n# note\na,b,c\n0,2,2.5\n# 7,7,7\n1,0,4\n",
        "VALUE,Column,ROW\n2.5,2,0\n4,0,1\n",
        '"",row,col,value\n0,0,2,2.5\n1,1,0,4\n',
        "row,col,value\n1,0,2,2.5\n2,1,0,4\n",
        '"Unnamed: 0",row,col,n\n0,0,2,2.5\n1,1,0,4\n',
        "a,b,count\n1,0,2,2.5\n2,1,0,4\n",
        "a,b,0\n0,2,2.5\n1,0,4\n",
        "row,col,value\n0,2,2.5,\n1,0,4,\n",
    ],
)
def test_the_forms_of_one_table(either_way, form, separator):
    assert_same(load_text(form.replace(",", separator), "a.csv"), WEIGHTED)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "# FromNodeId\tToNodeId\n0\t2\n1 0\n"),
        ("a.txt", "My graph\nfirst second\n0 2\n1 0 # last\n"),
        ("a.edges", "0,2\n1,0\n"),
        ("a.edgelist", "0 2 {}\n1 0 {}\n"),
        ("a.edgelist", "0 2 {'weight': 1.0}\n1 0 {'weight': 1}\n"),
        ("out.graph", "% asym unweighted\n1  3\n2  1\n"),
        ("a.csv", "Target,Source\n2,0\n0,1\n"),
        ("a.txt.gz", gzip.compress(b"0 2\n1 0\n", mtime=0)),
    ],
)
def test_an_edge_list_is_square_and_needs_no_extra(monkeypatch, either_kernels, name, content):
    if name != "a.csv":
        monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert_same(load_text(content, name), [[0.0, 0, 1], [1, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_the_ends_of_edges_share_their_names(monkeypatch, either_way, separator):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    content = "C# 7 2\nbob C# 3\n\n# aside\n7 ann 4\n".replace(" ", separator)
    expected = np.zeros((4, 4))
    expected[[0, 2, 1], [1, 0, 3]] = 2, 3, 4
    assert_same(load_text(content, "a.edges"), expected)
    assert labels_of("a.edges") == [{"names": ["C#", "7", "bob", "ann"]}] * 2
    with pytest.raises(ImportError, match="pip install pyarrow"):
        load_text("a,b,2\n", "a.csv")


@pytest.mark.parametrize(
    "content",
    [
        '#b,"x, y",1.5\na,z,2\na,"x, y",3\n',
        'sep=,\nWhere,,How\nshop,ware,n\n#b,"x, y",1.5\na,z,2\na,"x, y",3\n',
        ',shop,ware,n\n0,#b,"x, y",1.5\n1,a,z,2\n2,a,"x, y",3\n',
        'amount,shop,ware\n1.5,#b,"x, y"\n2,a,z\n3,a,"x, y"\n',
        'Report\nshop , item , n\n #b , "x, y", 1.5\n# aside\na , z , 2\n\na , "x, y", 3\n',
    ],
)
def test_names_are_numbered_as_they_appear(either_way, content):
    assert_same(load_text(content, "a.csv"), NAMED)
    assert labels_of("a.csv") == [{"names": ["#b", "a"]}, {"names": ["x, y", "z"]}]


@pytest.mark.parametrize("mark", [";", "\t", "|"])
def test_a_mark_within_every_name_is_no_separator(mark):
    names = [mark.join("abcd"), mark.join("abce")]
    assert_same(load_text("s,t,n\n0,{},1.5\n1,{},2\n".format(*names), "a.csv"), np.diag([1.5, 2]))
    assert labels_of("a.csv") == [{}, {"names": names}]


@pytest.mark.parametrize("weight", ["", " 1"])
def test_nodes_may_be_named_like_headings(weight):
    assert_same(load_text(f"u v{weight}\nv u{weight}\n", "a.ncol"), [[0.0, 1], [1, 0]])


def test_choosing_columns(either_way):
    content = 'note,0,who,tag,n\n"a\n# b,\nc",2,ann,x,1.5\n5" disk,0,bob,y,2\n'
    for columns, expected in [
        (["who", "0", "n"], [[0, 0, 1.5], [2, 0, 0]]),
        (["2", 1, "n"], [[0, 0, 1.5], [2, 0, 0]]),
        (["WHO", "tag"], np.eye(2)),
        (["who"], [1.0, 1]),
        (["who", "n"], [1.5, 2]),
        (["who", 1, "tag", "n"], [[[0, 0], [0, 0], [1.5, 0]], [[0, 2], [0, 0], [0, 0]]]),
        (["who", 1, "tag"], [[[0.0, 0], [0, 0], [1, 0]], [[0, 1], [0, 0], [0, 0]]]),
    ]:
        assert_same(load_text(content, "a.csv", columns=columns, to="numpy"), expected)
    with pytest.raises(KeyError, match="no column 'm' among the columns 'note', '0'"):
        bsp.load("a.csv", columns=["who", "m"])
    with pytest.raises(ValueError, match="twice"):
        bsp.load("a.csv", columns=["who", 2])


def test_columns_of_a_headerless_stream_or_a_commented_header():
    assert_same(bsp.load(io.BytesIO(b"1,0,2\n0,3,0\n0,0,5\n"), columns=[0, 1, 2])[1, 0], 2.0)
    assert load_text("# a b t w\n0 1 99 5\n", "a.txt", columns=[*"baw"]).toarray()[1, 0] == 5


def test_a_late_name_among_indices(monkeypatch, tiny_pieces, caplog):
    monkeypatch.setattr(sniffing, "SAMPLE_ROWS", 4)
    content = "".join(f"{n},{n},0.5\n" for n in range(30, 0, -1)) + "X,0,1\n"
    with pytest.raises(bsp.FormatError, match=r"line 31: the id 'X' is no index.*columns="):
        load_text(content, "a.csv")
    assert assert_streams_as_it_opens("a.csv", columns=[0, 1, 2])[0].shape == (31, 31)
    assert labels_of("a.csv", columns=[0, 1, 2])[0]["names"][-3:] == ["2", "1", "X"]
    assert "line 31" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "1,0,2\n0,3,0\n0,0,5\n", "dense matrix.*columns="),
        ("a.csv", "a,b,c\n1,0,2\n0,3,0\n0,0,5\n4,0,1\n", "dense matrix"),
        ("a.csv", "1,0,2,0\n0,3,0,1\n", "dense matrix.*columns="),
        ("a.txt", "0.5 1 2\n1.5 3 0\n", "dense matrix"),
        ("a.csv", ",s1,s2\ng1,0,3\ng2,1,0\n", "dense matrix"),
        ("a.tsv", "gene\ts1\ts2\ng1\t0\t3\ng2\t1\t0\n", "dense matrix"),
        ("a.csv", "user,item,rating,time\n1,2,3,4\n", "'time' are not just two ids.*columns="),
        ("a.csv", "shop,ware\nnorth,pears\n", "line 1: .*could be an entry, a header"),
        ("a.txt", "hello world\n", "no part of a table"),
        ("a.txt", "Dear all,\nthe data is not here yet.\nWe are sorry about that\nBye\n", "table"),
        ("a.txt", "this is no matrix\n", "not just two ids"),
        ("a.txt", "# nothing\n", "no table"),
        ("a.md", "# Title\nSome words, and 2 numbers: 1 2\n", "not a kind of file"),
        ("a.txt", "3 3 2\n1 1 5\n2 3 1\n", "line 1: .*lost its banner"),
        ("a.txt", "4 3\n0 1\n1 2\n0 1\n", "line 1: .*numbers of nodes and edges"),
        ("a.txt", "0 1 1\n1 0 1\n1 1 0\n", "dense matrix"),
        ("a.txt", '"V1" "V2"\n"1" 3 1\n"2" 2 4\n"3" 2 1\n', "'', 'V1', 'V2' could be"),
        ("a.csv", "shop,ware,0\na,x,1\na,y,1\n", "line 1: .*pandas has numbered"),
        ("a.csv", "0,1,2\na,x,1\na,y,1\n", "line 1: .*pandas has numbered"),
        ("a.csv", "X,source,target\n0,0,1\n1,1,0\n", "not just two ids"),
        ("a.csv", "from,to,timestamp\n0,1,1082040961\n", "not just two ids"),
        ("a.csv", "a,b,tagId\n0,1,7\n", "not just two ids"),
        ("a.csv", "i,j\n0,1\n#DIV/0!,2\n1,1\n", "line 3: the id '#DIV/0!'"),
        ("a.csv", "i,j\n0,1\n1,1\n#N/A,2\n", "line 4: the id '#N/A'"),
        ("a.csv", "i,j\n1.23457E+11,1\n", "line 2: a spreadsheet has rounded"),
        ("a.edges", "# {'k': 1}\n0 1 {'weight': 2, 'k': 1}\n", "line 2: .*sole 'weight'"),
        ("a.txt", "3 2\n0 1 5\n1 2 5\n", "line 1: it has 2 fields where 3"),
        ("a.txt", "0 1 5\n1 2 5\n1 2\n", "line 3: it has 2 fields where 3"),
        ("a.txt", "0 1\n1 2\n-1 2\n", "line 3: the id '-1' is not a whole number from 0"),
        ("a.txt", "0 1 x\n1 2 5\n2 2 5\n", "line 1: 'x' is not a number"),
        ("a.txt", "0 1 2,5\n1 2 3,5\n", "line 1: the comma in '2,5'"),
        ("a.csv", "a;b;c\n0;1;2,5\n1;2;3,5\n", "line 2: the comma in '2,5'"),
        ("a.csv", "i,j,v\n0,1,2\n\n0,1,5%\n", "line 4: '5%' is not a number"),
        ("a.csv", "i,j,v\n0,1,2\n0,1,2\n0,,1,2\n", "line 4: it has 4 fields"),
        ("a.csv", "i,j,v\n0,1,2\n0,1,2\n0 1,2\n", "line 4: it has 2 fields"),
        ("a.csv", "a,b,about 2\na,c,1\nb,c,2\n", "line 1: 'about 2' is not a number"),
        ("a.csv", "x,y,#DIV/0!\na,c,1\na,c,2\n", "line 1: '#DIV/0!' is not a number"),
        ("a.csv", "a,b,amount\na,c,1 kg\n", "line 2: '1 kg' is not a number"),
        ("a.csv", "id,count\n0,5\n1,7\n2,9\n", "only one id"),
        ("a.csv", "a,b,NA\na,c,1\nb,c,2\n", "line 1: 'NA' is not a number"),
        ("a.csv", "i,j,v\na,b,1\n,b,1\n", "line 3: the field of column i is empty"),
        ("a.csv", 'i,j,v\na,b,1\n"a\nb",b,1\n', "line 3: .*line end"),
        ("a.csv", 'i,j,v\na,b,1\na,b,1\na,b,"1\na,b,1\n', "line 4: a quotation mark is never"),
        ("a.csv", "i,j,v\ncrème,b,1\n".encode("cp1252"), "line 2: .*not UTF-8"),
        ("a.csv", "i,j,v\n".encode("utf-16"), "line 1: .*UTF-16"),
        ("a.csv", f"i,j,v\n0,0,{2**53 + 1}\n", "line 2: .*--field integer"),
        ("a.parquet", "PAR1 and no more", "not valid Parquet"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_refusals(either_way, name, content, message):
    with pytest.raises(bsp.FormatError, match=f"^{name}: .*{message}"):
        load_text(content, name)


def test_wide_integers():
    tensor = load_text(f"i,j,v\n0,{2**40},{2**53 + 1}\n", "a.csv", field="integer", to="tensor")
    assert (tensor.shape, tensor.entries()[1].tolist()) == ((1, 2**40 + 1), [2**53 + 1])


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.parquet"])
@pytest.mark.parametrize("has_names", [False, True])
def test_what_is_written_is_read_by_pyarrow_and_streams(
    monkeypatch, tiny_pieces, tiny_blocks, name, has_names
):
    monkeypatch.setattr(parquet, "ROWS_AT_ONCE", 9)
    monkeypatch.setattr(table_module, "BYTES_FOR_A_ROW", 2**62)
    A = random_csr(13, 9, 0.5)
    save_with_labels(name, A, [{"names": np.array(AWKWARD)} if has_names else {}, {}])
    if name == "a.parquet":
        table = arrow_parquet.read_table(name)
    else:
        options = arrow_csv.ParseOptions(delimiter="," if name == "a.csv" else "\t")
        table = arrow_csv.read_csv(name, parse_options=options)
    ids, columns, values = table.to_pydict().values()
    assert (columns, values) == (A.indices.tolist(), A.data.tolist())
    if not has_names:
        assert ids == A.tocoo().row.tolist()
    elif name != "a.parquet":
        assert not any(one.startswith(tuple("=+-@")) for one in ids)
    assert_same(bsp.load(name), A)
    assert labels_of(name) == [{"names": AWKWARD} if has_names else {}, {}]
    assert assert_streams_as_it_opens(name)[1] > 2


def test_pandas_reads_and_writes_tables():
    pandas = pytest.importorskip("pandas")
    bsp.save("a.csv", np.array(WEIGHTED))
    frame = pandas.read_csv("a.csv")
    assert frame.to_dict("list") == {"row": [0, 1], "column": [2, 0], "value": [2.5, 4]}
    frame.index = [7, 3]
    frame.to_csv("b.csv")
    frame.astype({"row": float, "value": "float32"}).to_parquet("b.parquet")
    assert_same(bsp.load("b.csv"), WEIGHTED)
    assert_same(bsp.load("b.parquet"), np.array(WEIGHTED, "float32"))
    ends = {"src": pandas.Categorical(["b", "a"], ["z", "a", "b"]), "dst": ["c", "b"]}
    pandas.DataFrame(ends).to_parquet("c.parquet")
    assert_same(bsp.load("c.parquet"), [[0.0, 1, 0], [0, 0, 0], [1, 0, 0]])
    assert labels_of("c.parquet") == [{"names": ["b", "c", "a"]}] * 2


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"i": [0, None], "j": [0, 1]}, "row 1, from 0: column 'i' is null"),
        ({"i": [0, -1], "j": [0, 1]}, "row 1, from 0: the id -1"),
        ({"i": [0, 0.5], "j": [0, 1]}, "row 1, from 0: the id 0.5"),
        ({"a": [0.5], "b": [1.5]}, "dense matrix"),
    ],
)
def test_parquet_refusals(columns, message):
    arrow_parquet.write_table(arrow.table(columns), "a.parquet")
    with pytest.raises(bsp.FormatError, match=message):
        bsp.load("a.parquet")


@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 3, 2)])
@pytest.mark.parametrize("dtype", ["bool", "uint64", "float32"])
def test_any_rank_and_type(shape, dtype):
    array = (np.arange(np.prod(shape)).reshape(shape) + 1).astype(dtype)
    for name, read_as in (("a.csv", "float64"), ("a.parquet", dtype)):
        bsp.save(name, array)
        assert_same(bsp.load(name, to="numpy"), array.astype(read_as))


def test_parquet_keeps_what_csv_notes(caplog):
    A = scipy.sparse.csr_array([[0, 1.0, 0], [2, 0, 0], [0, 0, 0]])
    labels = [{"types": np.array([*"ttt"])}, {"names": np.array(["1", "2", "3\r\n"])}]
    save_with_labels("a.parquet", A, labels)
    assert_same(bsp.load("a.parquet"), A)
    assert labels_of("a.parquet") == [{}, {"names": ["1", "2", "3\r\n"]}]
    assert caplog.messages == ["a.parquet: Parquet has no place for the labels 'row types'"]
    with pytest.raises(bsp.ConversionError, match="line end"):
        save_with_labels("a.csv", A, labels)

    save_with_labels("a.csv", A, [{"names": np.array([*"aab"])}, {"names": np.array([*"123"])}])
    for loss in ("row names are repeated", "shape (3, 3)", "order of the column names"):
        assert loss in caplog.text
    assert labels_of("a.csv") == [{}, {"names": ["2", "1"]}]


def test_no_entries():
    for name, shape in (("a.csv", (0, 0)), ("a.parquet", (2, 3))):
        bsp.save(name, scipy.sparse.csr_array((2, 3)))
        assert bsp.load(name).shape == shape


def test_what_a_table_cannot_hold():
    for name in ("a.csv", "a.parquet", "a.libsvm"):
        with pytest.raises(bsp.ConversionError, match=r"complex|real"):
            bsp.save(name, random_csr() * 1j)


def test_max_bytes():
    for content, name in (("1 2\n", "a.txt"), ("1 1:1\n", "a.libsvm")):
        with pytest.raises(bsp.LimitError, match="max_bytes"):
            load_text(content * 9999, name, max_bytes=9999)


def test_a_header_that_may_be_an_entry_is_noted(caplog):
    load_text("0,1,2\n0,5,1.5\n1,3,2.0\n", "a.csv", columns=[0, 1, 2])
    assert "line 1 is taken for an entry; if it is pandas's header" in caplog.text
    load_text("from,to\na,b\nfrom,to\nb,c\n", "a.csv")
    assert "'from' is also an id" in caplog.text


def test_movielens_colons(monkeypatch, either_way):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    content = "0::2::2.5::978300760\n1::0::4::978302109\n"
    assert_same(load_text(content, "ratings.dat", columns=[0, 1, 2]), WEIGHTED)
    assert_same(load_text("0::2::2.5\n1::0::4\n", "ratings.dat"), WEIGHTED)
    load_text("a::f a::g\na::g a::f\n", "a.el")
    assert labels_of("a.el")[0] == {"names": ["a::f", "a::g"]}


@pytest.mark.parametrize("separator", " \t,")
def test_networkx_weights_after_any_separator(separator):
    content = "a_x_{'weight': 1.5}\nb_x_{'weight': np.float64(3.0)}\nb_y_{'weight': 2}\n"
    graph = load_text(content.replace("_", separator), "a.csv").toarray()
    assert graph.shape == (4, 4)
    assert_same(graph[::2, 1::2], NAMED)


def test_the_index_of_pandas_comes_first_unless_it_numbers_the_rows():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": [0, 1], "b": [2, 0], "n": [2.5, 4]}, index=[7, 3])
    for saved in (frame, frame.set_index("a"), frame.set_index(["a", "b"])):
        saved.to_parquet("a.parquet")
        assert_same(bsp.load("a.parquet"), WEIGHTED)
    frame[["a", "b"]].set_axis(["g1", "g2"]).to_parquet("a.parquet")
    with pytest.raises(bsp.FormatError, match="dense matrix"):
        bsp.load("a.parquet")
