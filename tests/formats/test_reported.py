"""Every reported file, through each way of reading. They are kept outside the project."""

import json
import re

import pytest
from click.testing import CliRunner
from support import SHARED, needs_shared

import binsparse as bsp
from binsparse.cli import main

pytestmark = needs_shared
FOLDER = SHARED / "reported"
RECORDS = json.loads((FOLDER / "expected.json").read_text()) if FOLDER.is_dir() else []
EXTRAS = {".zarr": "zarr", ".csv": "pyarrow"}


def having(*outcomes):
    chosen = [record for record in RECORDS if record["outcome"] in outcomes]
    return pytest.mark.parametrize("record", chosen, ids=lambda record: record["file"])


def convert(file, group):
    return CliRunner().invoke(
        main, ["convert", str(file), "a.h5", *["--group", group] * bool(group)]
    )


@having("reads")
def test_it_is_read_with_its_labels(record):
    file, group = FOLDER / record["file"], record.get("group")
    for suffix in EXTRAS.keys() & file.suffixes:
        pytest.importorskip(EXTRAS[suffix])
    assert convert(file, group).exit_code == 0
    with bsp.open(file) as opened:
        lazy = opened[group or "/"].read(to="tensor")
    joined = bsp.concat([file], group=group).read(to="tensor")
    loaded, found = bsp.load(file, group=group, to="tensor"), bsp.info(file, group=group)
    for tensor in (loaded, lazy, joined, bsp.load("a.h5", to="tensor")):
        coordinates, values = tensor.entries()
        assert list(tensor.shape) == list(found.shape) == record["shape"]
        assert tensor.dtype == found.dtype == record.get("dtype", found.dtype)
        assert coordinates.T.tolist() == [entry[:-1] for entry in record["entries"]]
        assert values.tolist() == [entry[-1] for entry in record["entries"]]
        assert tensor.fill_value == record.get("fill", 0)
        labels = [None if names is None else names.tolist() for names in tensor.labels]
        assert labels == record.get("labels", labels)


@having("refuses", "reads or refuses")
def test_it_is_refused_with_its_cause(record):
    file = FOLDER / record["file"]
    word = record.get("mentions", "Octave" if "Octave" in record["kind"] else "'X{1}', 'X{2}'")
    for read in (bsp.load, lambda file: bsp.concat([file]).read()):
        with pytest.raises(bsp.FormatError, match=f"{file.name}.*{re.escape(word)}"):
            read(file)
    result = convert(file, None)
    assert result.exit_code == 2
    assert word in result.stderr
