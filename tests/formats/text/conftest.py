import pytest

from binsparse.runtime.limits import SIZES


@pytest.fixture
def tiny_pieces(monkeypatch):
    monkeypatch.setattr(SIZES, "parse_bytes", 23)
    monkeypatch.setattr(SIZES, "print_entries", 7)
