import os
import pickle
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opsmith as om

pytestmark = pytest.mark.cpu

X = np.ones((500, 500), np.float32)


@om.kernel
def two_passes(x):
    return np.exp(x - x.max())


@om.script
def recurrence(a):
    for i in range(1, len(a)):
        a[i] = np.sqrt(a[i - 1] + a[i])


@pytest.mark.parametrize(
    ("function", "x", "says"),
    [
        (lambda x: x * 2 + x, X, r"reads 1 MB and writes 1 MB; .* memory"),
        (lambda x: x[:5] + 1, X, r"reads 10 kB and writes 10 kB"),
        (lambda x: x + 1, np.broadcast_to(X[0], X.shape), r"reads 2 kB and writes 1 MB"),
        (lambda x: x @ x, X, r"writes 1 MB; .* arithmetic"),
        (lambda x: x + 1, om.spec("n", "float32"), r"at typical sizes"),
    ],
)
def test_explain_gives_the_bytes_and_what_sets_the_pace(function, x, says):
    assert re.search(says, om.kernel(function).build(x).explain())


def texts_in_drawing(explanation):
    page = ElementTree.fromstring(f"<div>{explanation._repr_html_()}</div>")
    assert page.find("pre").text == explanation
    return [each.text for each in page.iterfind(".//{*}text")], page


def test_a_notebook_draws_the_launches_and_what_flows_between_them():
    explanation = two_passes.build(X[:50, :50].copy()).explain()
    texts, page = texts_in_drawing(explanation)
    launches = re.findall(r"^launch \d", explanation, re.MULTILINE)
    assert [text for text in texts if text.startswith("launch")] == launches
    assert {"x", "float32(50, 50)", "float32()"} <= set(texts)
    assert len(page.findall(".//{*}path")) == 3
    assert pickle.loads(pickle.dumps(explanation)) == explanation


def test_a_drawing_joins_scripts_to_their_neighbours_and_keeps_names_as_text():
    def mixed(arrays):
        a = arrays["<b>&"] * 2
        recurrence(a)
        return a.sum()

    texts, page = texts_in_drawing(om.kernel(mixed).build({"<b>&": np.ones(99)}).explain())
    assert "recurrence" in texts
    assert len(page.findall(".//{*}path")) == len(page.findall(".//{*}g")) - 1


def test_a_profile_times_each_launch_that_explain_lists():
    profile = om.profile(two_passes, X, seconds=0)
    listed = re.findall(r"^launch \d", two_passes.build(X).explain(), re.MULTILINE)
    first, last = profile.launches[0], profile.launches[-1]
    assert len(profile.launches) == len(listed) > 1
    assert (first.read_bytes, first.written_bytes, last.written_bytes) == (X.nbytes, 4, X.nbytes)
    assert 0 < first.seconds < sum(each.seconds for each in profile.launches) < profile.seconds
    assert last.share > 0
    assert re.search(r"% of (memory|arithmetic) +test_inspection.py:\d+", str(profile))


def test_a_profile_takes_sizes_from_the_call_and_changes_no_argument():
    def update(a):
        a += 1

    a = np.ones(1000)
    built = om.kernel(update).build(om.spec("n", "float64"))
    assert om.profile(built, a, seconds=0).launches[0].written_bytes == a.nbytes
    assert om.profile(recurrence, a, seconds=0).seconds > 0
    assert_array_equal(a, 1)


def test_a_profile_raises_what_the_call_would():
    with pytest.raises(IndexError, match="index 7"):
        om.profile(lambda x, i: x[i], np.ones(3), np.array([7]))
    with pytest.raises(ValueError, match="seconds is -1"):
        om.profile(two_passes, X, seconds=-1)


def test_perf_gets_names_only_when_it_is_asked_to(monkeypatch):
    def named_for_perf(x):
        return x + 1

    path = Path(f"/tmp/perf-{os.getpid()}.map")
    path.unlink(missing_ok=True)
    monkeypatch.delenv("OPSMITH_PERF", raising=False)
    om.kernel(named_for_perf).build(X)
    assert not path.exists()
    monkeypatch.setenv("OPSMITH_PERF", "1")
    built = om.kernel(named_for_perf).build(X)
    start, size, name = path.read_text().split()
    path.unlink()
    assert name == f"opsmith::{built.__name__}"
    regions = re.findall(r"^(\w+)-(\w+) r-x", Path("/proc/self/maps").read_text(), re.MULTILINE)
    first, end = int(start, 16), int(start, 16) + int(size, 16)
    assert any(int(low, 16) <= first < end <= int(high, 16) for low, high in regions)


def test_an_explanation_has_the_name_that_python_gives_the_function():
    assert om.kernel(lambda x: x + 1).build(X).explain().startswith("<lambda>: 1 launch")


def test_a_histogram_of_many_values_is_counted_on_threads():
    cumulative = om.kernel(lambda x: np.bincount(x, minlength=256).cumsum())
    explanation = cumulative.build(om.spec((3_000_000,), "uint8")).explain()
    (launch,) = (each for each in explanation.split("\nlaunch ") if "a scatter" in each)
    assert "tiled, threaded" in launch
