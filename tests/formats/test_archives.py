"""Files inside zip, tar and compressed files."""

import bz2
import gzip
import lzma
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, flip_in, random_csr

import binsparse as bsp

A = random_csr()


def zipped(name, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(name, "w", method) as archive:
        for path, data in members.items():
            archive.writestr(path, data)
    return name


def saved(name, array=A):
    bsp.save(name, array)
    data = Path(name).read_bytes()
    os.remove(name)
    return data


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.h5ad", gzip), ("a.bsp.h5", bz2), ("a.mat", lzma), ("a.npz", gzip)],
)
def test_a_binary_file_compressed_or_zipped(name, codec):
    data = saved(name)
    Path("packed").write_bytes(codec.compress(data))
    extras = {"README.txt": "Cite us", f"__MACOSX/._{name}": "x"}
    zipped("a.zip", {f"folder/{name}": data} | extras)
    zipped("twice.zip", {f"{name}.gz": gzip.compress(data)})
    for source in ("packed", "a.zip", "twice.zip"):
        assert_same(bsp.load(source), A)
        with bsp.open(source) as file:
            assert_same(file["/"][3:9], A[3:9])


@pytest.mark.parametrize(("kind", "inside"), [("zip", "."), ("zip", "a.zarr"), ("gztar", "a.zarr")])
def test_a_zarr_store_in_an_archive(kind, inside):
    pytest.importorskip("zarr")
    bsp.save("a.zarr", {"X": A, "n": 3})
    root = "a.zarr" if inside == "." else "."
    loaded = bsp.load(shutil.make_archive("all", kind, root, inside))
    assert_same(loaded.pop("X"), A)
    assert loaded == {"n": 3}


@pytest.mark.filterwarnings("ignore")
def test_anndata_in_a_zipped_zarr_store_keeps_its_names():
    anndata = pytest.importorskip("anndata")
    data = anndata.AnnData(A[:2])
    data.obs_names = ["a", "b"]
    data.write_zarr("a.zarr")
    bsp.convert(shutil.make_archive("a.zarr", "zip", "a.zarr"), "a.h5")
    assert_same(bsp.load("a.h5"), A[:2])
    assert bsp.load("a.h5", group="labels/row_names").tolist() == ["a", "b"]


def test_the_first_of_several_hdf5_files_does_not_pass_for_the_tar():
    bsp.save("a.h5", A)
    with tarfile.open("all.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        archive.add("a.h5", "one.h5")
        archive.add("a.h5", "two.h5")
    with pytest.raises(bsp.FormatError, match=r"^all\.tar: .*'one\.h5', 'two\.h5'; unpack"):
        bsp.load("all.tar")


def test_members_choose_no_paths(tmp_path):
    os.mkdir("inner")
    data = saved("a.h5ad")
    for path in ("../escaped.h5ad", str(tmp_path / "escaped.h5ad"), "..\\escaped.h5ad"):
        assert_same(bsp.load(zipped("inner/a.zip", {path: data})), A)
    with tarfile.open("inner/a.tar", "w") as archive:
        link = tarfile.TarInfo("m/m.mtx")
        link.type, link.linkname = tarfile.SYMTYPE, "../../b.mtx"
        archive.addfile(link)
    with pytest.raises(bsp.FormatError, match="holds nothing"):
        bsp.load("inner/a.tar")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.tar", "a.zip", "inner"]


def test_what_is_unpacked_stays_within_max_bytes():
    data = saved("a.h5ad") + bytes(3 << 20)
    Path("a.h5ad.gz").write_bytes(gzip.compress(data, 1))
    for source in ("a.h5ad.gz", zipped("a.zip", {"a.h5ad": data})):
        with pytest.raises(bsp.LimitError, match=f"^{source}: the unpacked file .* max_bytes"):
            bsp.load(source, max_bytes=1 << 20)


def test_a_chunk_of_a_zipped_store_stays_within_max_bytes():
    pytest.importorskip("zarr")
    bsp.save("a.zarr", np.ones(3))
    Path("a.zarr/values/c/0").write_bytes(bytes(3 << 20))
    with pytest.raises(bsp.LimitError, match=r"member of the archive .* max_bytes"):
        bsp.load(shutil.make_archive("a", "zip", "a.zarr"), max_bytes=1 << 20)


def test_damage_and_endless_nesting_are_refused():
    data = saved("a.h5ad")
    Path("cut.h5ad.gz").write_bytes(gzip.compress(data)[:-9])
    with pytest.raises(bsp.FormatError, match=r"^cut\.h5ad\.gz: cannot be unpacked"):
        bsp.load("cut.h5ad.gz")
    flip_in(zipped("a.zip", {"a.mtx": saved("a.mtx", np.full((1, 1), 75))}, 0), b"\n75")
    with pytest.raises(bsp.FormatError, match=r"^a\.zip.*CRC"):
        bsp.load("a.zip")
    with pytest.raises(bsp.FormatError, match="another method than deflate"):
        bsp.load(zipped("a.zip", {"a.h5ad": data}, zipfile.ZIP_BZIP2))
    for _ in range(4):
        data = Path(zipped("a.zip", {"inner.zip": data})).read_bytes()
    with pytest.raises(bsp.LimitError, match="nested deeper"):
        bsp.load("a.zip")
