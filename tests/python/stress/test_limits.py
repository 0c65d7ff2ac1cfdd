import re
import runpy
import zipfile
from pathlib import Path

import numpy as np
import pytest
from stress_programs import IS_FULL, output_of

import opsmith as om
from opsmith import _core
from opsmith._calls import numbers
from opsmith._scripts import source, statements
from opsmith._shipping import archive
from opsmith._tracing import trace

pytestmark = pytest.mark.cpu


def test_deep_graphs_compile_on_a_thread_with_a_small_stack(tmp_path):
    program = f"""
    def arithmetic(x):
        return x * 0.5 + 1

    def reduction(x):
        return x - x.mean() * 0.5

    def rotation(x):  # Each one doubles the conditions under which the first is read.
        return np.roll(x, 1)[::-1]

    def repeated(x, step, count):
        for _ in range(count):
            x = step(x)
        return x

    def check():
        x, scale = np.arange(99.0), {10 if IS_FULL else 1}
        for step, count in ((arithmetic, 2000), (reduction, 150), (rotation, 300)):
            call = x, step, count * scale
            print(np.allclose(om.kernel(repeated)(*call), repeated(*call)))
        total = om.grad(lambda x: repeated(x, rotation, 100).sum())
        print(np.array_equal(total(x), np.ones(99)))

    threading.stack_size(256 << 10)
    threading.Thread(target=check).start()
    """
    assert output_of(program, tmp_path) == ["True"] * 4


def test_too_many_axes_are_refused():
    most = np.ones((1,) * (_core.MAX_RANK - 2) + (2, 3))
    assert om.kernel(lambda x: x.T + 1)(most).shape == most.shape[::-1]
    for function, x in ((lambda x: x + 1, most[None]), (lambda x: x[None] + 1, most)):
        with pytest.raises(ValueError, match="33 axes"):
            om.kernel(function)(x)


def test_a_saved_kernel_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch):
    path, table = tmp_path / "kernel.opk", np.zeros(1 << 18)
    om.kernel(lambda x: x + table).build(table.copy()).save(path)
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1 << 20)
    assert om.load(path)(table + 1).all()
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as file:
        file.writestr("blanks", " " * (2 << 20))
    with pytest.raises(ValueError, match="unpacks to over 1 MiB"):
        om.load(path)


def test_a_script_of_too_many_statements_is_refused():
    taps = tuple(range(100))

    @om.script
    def unrolled(x):
        for a in taps:
            for b in taps:
                x[0] = a * b

    with pytest.raises(ValueError, match="more than 4000 statements"):
        unrolled(np.ones(3))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("x[0] = x[1]" + " + x[2]" * 160, "nested more than 150 deep"),
        ("if x[0] < 0: pass" + "\n    elif x[0] < x[1]: x[2] = 1" * 110, "at most 100 deep"),
    ],
    ids=["syntax", "tests"],
)
def test_a_script_that_is_nested_too_deeply_is_refused(tmp_path, body, cause):
    path = tmp_path / "deep.py"
    path.write_text(f"def deep(x):\n    {body}\n")
    with pytest.raises(ValueError, match=rf"{cause}\n.*deep.py:\d+"):
        om.script(runpy.run_path(str(path))["deep"])(np.ones(3))


@pytest.mark.parametrize(
    "step",
    [lambda x: x + 1, lambda x: x[::-1], np.cumsum, lambda x: np.add(x, 1, out=x, where=x > 0)],
    ids=["sums", "views", "running totals", "writes"],
)
def test_an_endless_python_loop_is_refused(step):
    def endless(x):
        while True:
            x = step(x)

    with pytest.raises(ValueError, match="at most 50,000 operations"):
        om.kernel(endless)(np.ones(3))


@pytest.mark.parametrize(
    ("subject", "limit"),
    [
        ("Axes of an array", _core.MAX_RANK),
        ("Operations and views", trace.MAX_OPERATIONS),
        ("Stages of a graph", _core.MAX_STAGES),
        ("Nesting of arguments", _core.MAX_NESTING),
        ("Separate floats", numbers.MAX_NUMBERS),
        ("Statements of a script", statements.MAX_STATEMENTS),
        ("Nesting of a script's syntax", source.MAX_DEPTH),
    ],
)
def test_the_manual_states_the_limits_that_hold(subject, limit):
    page = (Path(__file__).parents[3] / "docs/limits.md").read_text()
    assert re.search(rf"^\| {subject}[^|]*\| {limit:,} \|", page, re.M)
