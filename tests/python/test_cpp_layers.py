"""Holds the C++ folders to the order in which docs/architecture.md lists them."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.cpu

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src"
LAYERS = re.findall(r"^\| `src/([\w/]+)` \|", (ROOT / "docs/architecture.md").read_text(), re.M)
INCLUDES = {
    path.relative_to(SOURCE).as_posix(): re.findall(
        r'^#include ["<](.+)[">]', path.read_text(), re.M
    )
    for path in SOURCE.rglob("*")
    if path.suffix in (".h", ".cpp", ".c")
}


def layer_of(file):
    """A row names a folder, or else the files of one name in it."""
    stem = file.rpartition(".")[0]
    return stem if stem in LAYERS else file.rpartition("/")[0]


def test_the_manual_lists_every_folder():
    assert {layer_of(file) for file in INCLUDES} == set(LAYERS)


def test_a_folder_includes_only_those_listed_before_it():
    backward = [
        f"{file} includes {header}"
        for file, headers in INCLUDES.items()
        for header in headers
        if header in INCLUDES and LAYERS.index(layer_of(header)) > LAYERS.index(layer_of(file))
    ]
    assert backward == []


@pytest.mark.parametrize(("library", "folder"), [("llvm/", "codegen"), ("isl/", "poly")])
def test_one_folder_includes_a_large_library(library, folder):
    users = {
        layer_of(file)
        for file, headers in INCLUDES.items()
        if any(header.startswith(library) for header in headers)
    }
    assert users == {folder}
