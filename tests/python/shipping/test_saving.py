"""`save`, `om.load` and pickling."""

import collections
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ship_helpers import GAIN, X, rms_norm, run_python

import opsmith as om

pytestmark = pytest.mark.cpu

FIXTURES = Path(__file__).parents[1] / "fixtures"
ROWS = om.spec(("n", 40), "float32")
Pair = collections.namedtuple("Pair", "low high")
shared_norm = om.kernel(rms_norm)


@om.kernel
def decorated(x):
    return x + 1


@pytest.fixture
def reloaded(tmp_path):
    def reload(function, *args, **kwargs):
        om.kernel(function).build(*args, **kwargs).save(tmp_path / "kernel.opk")
        return om.load(tmp_path / "kernel.opk")

    return reload


def rewritten(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = json.dumps(change(json.loads(members[member])))
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return path


def test_it_gives_the_same_bits_for_any_size_and_layout(reloaded):
    built = shared_norm.build(ROWS, GAIN)
    loaded = reloaded(rms_norm, ROWS, GAIN)
    for x in (X, X[:1], X[:0], X[::-2], np.asfortranarray(X)):
        assert_array_equal(loaded(x, gain=GAIN), built(x.copy(), GAIN))
    out = np.empty_like(X)
    assert loaded(X, GAIN, out=out) is out
    assert_array_equal(out, built(X, GAIN))
    assert loaded.source("schedule") == built.source("schedule")
    assert loaded.explain() == built.explain()
    assert loaded.cache_info().compiles == 1 and loaded.cache_info().hits > 0
    om.verify(loaded, np.asfortranarray(X), GAIN)


def test_another_process_needs_nothing_but_the_file(tmp_path):
    weights = np.arange(12.0).reshape(3, 4).T
    om.kernel(lambda x: x @ weights).build(om.spec(4, "float64")).save(tmp_path / "k.opk")
    weights[...] = 0
    assert run_python("print(om.load('k.opk')(np.ones(4)))", cwd=tmp_path) == "[ 6. 22. 38.]"


def test_nested_arguments_constants_and_every_kind_of_result(reloaded):
    def function(pair, options, scale, *rest, axis=0, dtype=np.float32):
        total = (pair.low * scale + options["bias"] * rest[0]).sum(axis).astype(dtype)
        table = np.array([3.0, 1.0, 2.0])[total.astype(np.int64) % 3]
        results = {"total": total, "view": total[::2], "own": pair.high, "part": pair.high[1:].T}
        return Pair(results, [table, total.max(), scale * 2, options["name"], None])

    def call(function, scale, turn):
        return function(
            Pair(X, X + 1), {"bias": GAIN, "name": "n"}, scale, np.float32(turn), axis=1
        )

    loaded = call(lambda *args, **kwargs: reloaded(function, *args, **kwargs), 1.0, 1)
    for scale, turn in [(2.0, 3), (-1.5, 0)]:
        found, expected = call(loaded, scale, turn), call(om.kernel(function), scale, turn)
        np.testing.assert_equal(tuple(found), tuple(expected))
        assert list(map(type, found.high)) == list(map(type, expected.high))
        assert np.shares_memory(found.low["total"], found.low["view"])
        assert np.shares_memory(found.low["own"], found.low["part"])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "bfloat16", "complex64"])
def test_every_kind_of_element(reloaded, dtype):
    x = np.abs(X * 3).astype(om.spec((), dtype).dtype)
    other = x[::-1].copy()
    function = lambda x, turn: (x * other, x.astype(np.complex128) * turn)  # noqa: E731
    found, expected = reloaded(function, x, 1j)(x, 2 + 1j), om.kernel(function)(x, 2 + 1j)
    assert [each.tobytes() for each in found] == [each.tobytes() for each in expected]


def test_updates_reach_arguments_and_its_own_copy_of_what_it_captured(reloaded):
    count = np.zeros(1)

    def step(total, x):
        count[0] += 1
        total += x * count
        return total

    loaded = reloaded(step, om.spec("n", "float64"), om.spec("n", "float64"))
    total = np.zeros(4)
    assert loaded(total, np.ones(4)) is loaded(total, np.ones(4)) is total
    assert_array_equal(total, [3] * 4)
    assert count[0] == 0
    loaded(total[1:], total[:-1])
    assert_array_equal(total, [3, 12, 12, 12])
    with pytest.raises(ValueError, match="'total', which must be writable and in C order"):
        loaded(total[::2], np.ones(2))
    with pytest.raises(ValueError, match="separate arrays"):
        loaded(total, total)


def test_what_it_was_not_built_for_is_refused(reloaded):
    def function(x, sign, power=2, eps=0.5):
        return (x if sign > 0 else -x) ** power + eps

    loaded = reloaded(function, ROWS, 1.0)
    assert_allclose(loaded(X, 3.0, 2, 0.5), X**2 + 0.5, rtol=1e-6)
    for args, kind, message in [
        ((X.astype(float), 1.0), TypeError, "float64"),
        ((X.T, 1.0), ValueError, r"float32\[40, 6\]"),
        ((X, -1.0), ValueError, "it needs .*sign"),
        ((X, 1.0, 3), ValueError, "'power'"),
        ((X, 1.0, 2, 0.25), ValueError, "'eps' left at 0.5"),
        ((X,), TypeError, "missing"),
    ]:
        with pytest.raises(kind, match=message):
            loaded(*args)
    with pytest.raises(TypeError, match="cannot be traced"):
        om.kernel(lambda x: loaded(x, 1.0))(X)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "kernel.opk"
    path.write_text("old")
    with pytest.raises(TypeError, match="cannot be saved"):
        om.kernel(lambda f, x: f(x)).build(np.exp, X).save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
    with pytest.raises(FileNotFoundError, match="missing/k"):
        decorated.build(X).save(tmp_path / "missing/k")


def test_saving_keeps_a_files_mode_and_replaces_nothing_but_a_file(tmp_path):
    built, path, pipe = decorated.build(X), tmp_path / "kernel.opk", tmp_path / "pipe"
    path.touch(0o600)
    built.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe)
    with pytest.raises(OSError, match="Not an ordinary file"):
        built.save(pipe)
    assert pipe.is_fifo()


def test_captured_arrays_that_would_come_apart_are_refused(reloaded):
    whole = np.arange(5.0)
    head, tail = whole[:-1], whole[1:]

    def shift(x):
        head[...] = tail + x

    with pytest.raises(ValueError, match="updates 'head', which overlaps"):
        reloaded(shift, np.ones(4))


def test_an_array_does_not_pass_for_a_default_that_became_a_constant(reloaded):
    two = np.float32(2)
    loaded = reloaded(lambda x, scale=two: x * scale, X)
    assert_array_equal(loaded(X, np.array(two)), X * 2)
    with pytest.raises(ValueError, match="'scale' left at"):
        loaded(X, np.array(two + 1))


def test_a_gradient_is_not_dropped(reloaded):
    torch = pytest.importorskip("torch")
    with torch.enable_grad(), pytest.raises(RuntimeError, match="has no gradient"):
        reloaded(np.negative, X)(torch.tensor(X, requires_grad=True))


def test_a_damaged_or_newer_file_is_refused(tmp_path):
    path = tmp_path / "kernel.opk"
    om.kernel(lambda x: x * GAIN).build(X).save(path)
    whole = path.read_bytes()
    flipped = whole.replace(GAIN.tobytes(), GAIN[::-1].tobytes())
    for data in (b"", b"text", whole[:-30], whole[200:], flipped, pickle.dumps(X)):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"kernel\.opk' is not a saved kernel, or is damaged"):
            om.load(path)
    path.write_bytes(whole)
    with pytest.raises(ValueError, match="format version 2"):
        om.load(rewritten(path, "kernel.json", lambda manifest: manifest | {"version": 2}))

    def extended(graph):
        graph["graph"]["stages"][-1]["saturates"] = True
        return graph

    path.write_bytes(whole)
    with pytest.raises(ValueError, match="a member that this release does not know"):
        om.load(rewritten(path, "graph.json", extended))


def test_its_schedule_is_kept_only_where_it_fits(tmp_path):
    path = tmp_path / "kernel.opk"
    built = shared_norm.build(X, GAIN)
    built.save(path)

    def toggled(schedule):
        schedule["parts"][0]["groups"][0]["streams"] ^= True
        return schedule

    planned = built.source("schedule")
    kept = om.load(rewritten(path, "schedule.json", toggled)).source("schedule")
    assert json.loads(kept) == toggled(json.loads(planned))
    moved = rewritten(path, "kernel.json", lambda manifest: manifest | {"processor": "another"})
    assert om.load(moved).source("schedule") == planned
    built.save(path)
    outdated = rewritten(path, "schedule.json", lambda schedule: schedule | {"parts": [{}]})
    assert_array_equal(om.load(outdated)(X, GAIN), built(X, GAIN))


def test_a_file_of_version_1_still_loads():
    loaded = om.load(FIXTURES / "version-1.opk")
    x, total = np.arange(12, dtype=np.float32).reshape(3, 4), np.ones(4, np.float32)
    found = loaded(x, total, np.array([2, -1]), 0.5)
    assert_allclose(found["rows"], np.exp(-x[[2, -1]] * 0.5) * [1, 2, 3, 4], rtol=1e-6)
    assert_array_equal(found["sums"], np.cumsum(x, 1))
    assert_array_equal(found["counts"], [0, 0, 2])
    assert_array_equal(total, x.sum(0) + 1)


def test_a_script_of_version_1_still_loads():
    a = np.array([[1.0, 2], [3, 4], [-5, 6]], np.float32)
    steps = om.load(FIXTURES / "version-1-script.opk")(a, np.array([1, 3, 20]))
    assert_array_equal(a, [[1, 2], [3.5, 5], [-3.25, 8.5]])
    assert_array_equal(steps, [0, 3, 9])


def test_built_and_loaded_kernels_pickle(reloaded):
    loaded = reloaded(rms_norm, ROWS, GAIN)
    for kernel in (shared_norm.build(ROWS, GAIN), loaded):
        assert_array_equal(pickle.loads(pickle.dumps(kernel))(X, GAIN), loaded(X, GAIN))
    assert_array_equal(pickle.loads(pickle.dumps(decorated.build(ROWS)))(X), X + 1)


def test_kernels_of_a_script_run_under_multiprocessing(tmp_path):
    (tmp_path / "script.py").write_text(
        """
import multiprocessing, numpy as np, opsmith as om

@om.kernel
def total(x):
    return (x * x).sum()

if __name__ == "__main__":
    arrays = [np.ones(1 << 20), np.full(1 << 20, 2.0)]
    total(arrays[0])
    for method, kernel in [("fork", total), ("spawn", total.build(arrays[0]))]:
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(*pool.map(kernel, arrays))
"""
    )
    code = "import subprocess, sys; subprocess.run([sys.executable, 'script.py'], check=True)"
    assert run_python(code, cwd=tmp_path).split() == ["1048576.0", "4194304.0"] * 2
