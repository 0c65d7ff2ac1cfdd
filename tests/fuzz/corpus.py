"""A pytest plugin that saves the small graphs that the tests load, as seeds for the fuzzer."""

import hashlib
from pathlib import Path

import pytest

from opsmith import _core


def pytest_addoption(parser):
    parser.addoption("--corpus", type=Path, help="the folder for the graphs")


@pytest.fixture(autouse=True)
def save_graphs(request, monkeypatch):
    folder, read = request.config.getoption("corpus"), _core.Composite
    folder.mkdir(parents=True, exist_ok=True)

    def save_and_read(text, source):
        if len(text) <= 8192 and text.endswith(b"]}"):
            (folder / hashlib.sha256(text).hexdigest()[:16]).write_bytes(text)
        return read(text, source)

    monkeypatch.setattr(_core, "Composite", save_and_read)
