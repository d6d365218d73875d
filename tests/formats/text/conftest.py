import pytest

from binsparse.formats.text import printing, streams, turns


@pytest.fixture
def tiny_pieces(monkeypatch):
    monkeypatch.setattr(streams, "PIECE_BYTES", 23)
    monkeypatch.setattr(turns, "BATCH_PIECES", 3)
    monkeypatch.setattr(printing, "ENTRIES_AT_ONCE", 7)
