"""The reported files that are not tables or lists of entries. They are kept outside the project."""

import json

import numpy as np
import pytest
from support import SHARED, needs_shared

import binsparse as bsp

pytestmark = needs_shared
FOLDER = SHARED / "reported"
KINDS = (".npz", ".h5ad", ".h5ad.gz", ".h5mu", ".zip", ".mat")
RECORDS = [
    record
    for record in (json.loads((FOLDER / "expected.json").read_text()) if FOLDER.is_dir() else [])
    if record["file"].endswith(KINDS) or record["file"].startswith("10x")
]


def having(*outcomes):
    chosen = [record for record in RECORDS if record["outcome"] in outcomes]
    return pytest.mark.parametrize("record", chosen, ids=lambda record: record["file"])


@having("reads")
def test_it_is_read_with_its_labels(record):
    file, group = FOLDER / record["file"], record.get("group")
    if ".zarr" in file.name:
        pytest.importorskip("zarr")
    bsp.convert(file, "a.h5", group=group)
    for tensor in (bsp.load(file, group=group, to="tensor"), bsp.load("a.h5", to="tensor")):
        coordinates, values = tensor.entries()
        assert list(tensor.shape) == record["shape"]
        assert np.vstack([coordinates, values]).T.tolist() == record["entries"]
        assert tensor.dtype == record.get("dtype", tensor.dtype)
        assert tensor.fill_value == record.get("fill", 0)
    for axis, names in zip(("row", "column"), record.get("labels", ()), strict=False):
        assert bsp.load("a.h5", group=f"labels/{axis}_names").tolist() == names


@having("refuses", "reads or refuses")
def test_it_is_refused_with_its_cause(record):
    cause = "Octave" if "Octave" in record["kind"] else r"'X\{1\}', 'X\{2\}'"
    with pytest.raises(bsp.FormatError, match=f"{record['file']}.*{cause}"):
        bsp.load(FOLDER / record["file"])
