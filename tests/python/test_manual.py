"""Runs the examples of each page, and follows its links.

Commands that install, build, test or profile the project itself are too slow to repeat here, so
only what they name is checked.
"""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opsmith as om
from opsmith._cli import main

pytestmark = pytest.mark.cpu

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)

#: A Python example that holds one of these is skipped.
OUT_OF_REACH = {
    "://": "needs a server",
    "from_pretrained": "needs a download",
    'device="cuda"': "needs a GPU",
}

#: The commands that a user of opsmith types.
BUILD_COMMAND = re.compile(r"cc |cmake .*build-app")
USERS_COMMAND = re.compile(rf"opsmith |{BUILD_COMMAND.pattern}")
#: Where those expect a page's examples in other languages.
FILE_NAMES = {"c": "main.c", "cpp": "main.cpp", "cmake": "CMakeLists.txt"}

NORMS = """
import numpy as np

def rms_norm(x, gain):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain
"""

#: The names that a page leaves to its reader.
GIVEN = {
    "composite.md": """
x, scale = np.ones((64, 32), "float32"), np.ones(32, "float32")
""",
    "gradients.md": """
w, x, labels, gain, dy = np.ones((4, 3)), np.eye(4), np.arange(4) % 3, np.ones(4), np.eye(4)
""",
    "numpy.md": """
rng = np.random.default_rng(0)
x, y, out, table, counts = rng.random((5, 8)) * 3
image, points, index = rng.random((2, 8)), rng.random((8, 2)), rng.integers(0, 8, 8)
mask = bright = valid = inside = np.arange(8) % 3 == 0
""",
    "pytorch.md": """
import torch
model, tokens = torch.nn.Embedding(9, 4), torch.arange(3)
""",
    "tuning.md": """
rms_norm, x, gain = om.kernel(om.ops.rms_norm.__wrapped__), np.ones((64, 8)), np.ones(8)
""",
}


def examples_of(page, language):
    """The line that each starts on, and its code."""
    text = page.read_text()
    examples = (each for each in EXAMPLE.finditer(text) if each[1] == language)
    return [(text.count("\n", 0, each.start(2)), each[2]) for each in examples]


def commands_of(page):
    blocks = (code.replace("\\\n", "") for _, code in examples_of(page, "sh"))
    return [line for code in blocks for line in code.splitlines() if line]


def obstacle_to(code):
    return next((reason for sign, reason in OUT_OF_REACH.items() if sign in code), None)


def cases():
    for page in PAGES:
        obstacles = {line: obstacle_to(code) for line, code in examples_of(page, "python")}
        if None in obstacles.values() or any(map(USERS_COMMAND.match, commands_of(page))):
            yield pytest.param(page, id=page.name)
        for line, reason in obstacles.items():
            if reason is not None:
                skip = pytest.mark.skip(reason=f"{page.name}:{line}: {reason}")
                yield pytest.param(page, id=f"{page.name}:{line}", marks=skip)


@pytest.fixture
def readers_folder(tmp_path, monkeypatch, cache_folder):
    """Has the files that the pages leave to their reader, and the library that `make` installs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    os.mkdir("dumps")
    for name in ("Fused_Mul_Add.info", "graph.info", "dumps/graph.info"):
        shutil.copy(ROOT / "examples/cpp/mul_add.info", name)
    Path("norms.py").write_text(NORMS)
    np.save("gain.npy", np.ones(768, "float32"))
    Path(".local").symlink_to(ROOT / "build/installed")
    yield tmp_path
    sys.modules.pop("norms", None)


def run_python(page, folder):
    lines = []
    for line, code in examples_of(page, "python"):
        if obstacle_to(code) is None:  # Each keeps its line number, for tracebacks.
            lines += [""] * (line - len(lines)) + code.splitlines()
    program = folder / f"{page.stem}_examples.py"
    program.write_text("\n".join(lines) + "\n")
    names = {"np": np, "om": om, "opsmith": om}
    exec(GIVEN.get(page.name, ""), names)
    runpy.run_path(str(program), names)


def run_command(command, folder):
    if command.startswith("opsmith "):
        brief = re.sub(r"--seconds \S+", "--seconds 0.1", command)
        assert main(shlex.split(brief, comments=True)[1:]) == 0, command
    elif ".local" in command and not Path(".local").exists():
        pytest.skip("needs the C++ library, which `make test-install` installs")
    else:
        subprocess.run(command, shell=True, check=True, env=os.environ | {"HOME": str(folder)})


@pytest.mark.parametrize("page", list(cases()))
def test_the_examples_run(page, readers_folder, monkeypatch):
    tune = om.tune

    def tune_briefly(*args, seconds, **options):
        return tune(*args, seconds=0.1, **options)

    monkeypatch.setitem(vars(om), "tune", tune_briefly)
    run_python(page, readers_folder)
    headers = "".join(path.read_text() for path in readers_folder.glob("dist/*.h"))
    for language, name in FILE_NAMES.items():
        for _, code in examples_of(page, language):
            if code not in headers:  # Or it only quotes a prototype.
                with open(name, "x") as file:
                    file.write(code)
    for command in filter(USERS_COMMAND.match, commands_of(page)):
        run_command(command, readers_folder)


def test_no_example_in_c_or_cmake_lacks_its_command():
    for page in PAGES:
        if any(examples_of(page, language) for language in FILE_NAMES):
            assert any(map(BUILD_COMMAND.match, commands_of(page))), page.name


def other_commands():
    for page in PAGES:
        for number, command in enumerate(commands_of(page), 1):
            if not USERS_COMMAND.match(command):
                yield pytest.param(command, id=f"{page.name}-{number}")


@pytest.mark.parametrize("command", list(other_commands()))
def test_other_commands_name_what_exists(command, pytestconfig):
    words = shlex.split(command, comments=True)
    for word in words:
        if word.startswith(("benchmarks/", "examples/", "scripts/", "src/", "tests/", "tools/")):
            assert (ROOT / word).exists()
        if "pytest" in words and word.startswith("--"):
            pytestconfig.getoption(word.partition("=")[0])
    for target in re.findall(r"\bmake ([a-z-]+)", " ".join(words)):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
    if (program := "build/opsmith_tests") in words:
        if not (ROOT / program).exists():
            pytest.skip("needs the C++ tests, which `make test` builds")
        listing = [*words[words.index(program) :], "--gtest_list_tests"]
        assert "\n  " in subprocess.check_output(listing, cwd=ROOT, text=True)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"


def test_every_page_is_listed():
    contents = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in contents] == []
