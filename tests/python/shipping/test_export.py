"""Exported kernels, built and run as their users would."""

import ctypes
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ship_helpers import GAIN, STRICT, X, library_function, rms_norm, run

import opsmith as om
from opsmith import _core
from opsmith._cli import main

pytestmark = pytest.mark.cpu

BIAS = np.arange(64, dtype=np.float32)

# Enough rows for threads and an arena. It also forks, and lends a pool that runs tasks backward.
PROGRAM = r"""
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include "centre.h"
#include "total.h"
enum { ROWS = 8192 };
static float x[ROWS * 64], bias[64], y[ROWS * 64], means[64], sum;
static int lent;

static int32_t backward(int32_t (*tasks)(void*, int64_t, int64_t), void* closure, int64_t count) {
  int32_t status = 0;
  for (++lent; count > 0 && status == 0; --count) status = tasks(closure, count - 1, count);
  return status;
}

int main(int forks, char** unused) {
  int status = 0;
  (void)unused;
  for (int i = 0; i < ROWS * 64; ++i) x[i] = (float)(i % 7), bias[i % 64] = (float)(i % 64);
  for (int i = 0; i < (forks > 1 ? 20 : 1); ++i)
    status |= centre(x, bias, y, means, 0.5, ROWS) | total(y, &sum, ROWS);
  if (forks > 1 && fork() == 0) _exit(total(y, &sum, ROWS));
  if (forks > 1) wait(&status);
  printf("%d %.9g %.9g %.9g ", status, y[ROWS * 64 - 1], means[5], sum);
  y[ROWS * 64 - 1] = 0;
  status = centre_with(backward, x, bias, y, means, 0.5, ROWS);
  printf("%d %.9g %d %d\n", status, y[ROWS * 64 - 1], lent > 0, total(y, &sum, -1));
  return 0;
}
"""


def centre(x, scale):
    means = x.mean(0)
    return np.arctan(x - means) * scale + BIAS, means


def total(x):
    return x.sum()


def check_program(folder, compiler, runner, arguments, **options):
    rows = om.spec(("n", 64), "float32")
    files = om.kernel(centre).build(rows, 1.0).export(folder, **options)
    files += om.kernel(total).build(rows).export(folder, **options)
    (folder / "main.c").write_text(PROGRAM)
    run([*compiler, *STRICT, "main.c", *files[1::2], "-lm", "-lpthread"], cwd=folder)
    environment = {**os.environ, "OPSMITH_NUM_THREADS": "3"}
    printed = run([*runner, "./a.out", *arguments], cwd=folder, env=environment)
    y, means = centre((np.arange(8192 * 64) % 7).reshape(-1, 64).astype(float), 0.5)
    expected = [0, y[-1, -1], means[5], y.sum(), 0, y[-1, -1], 1, 3]
    assert_allclose([float(word) for word in printed.split()], expected, rtol=1e-5)


@pytest.mark.parametrize("form", ["object", "c"])
def test_a_c_program_links_two_kernels_with_the_c_library_alone(tmp_path, form):
    check_program(tmp_path, ["cc"], [], ["fork"], form=form)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="cross-compiles from x86-64")
@pytest.mark.parametrize(
    ("cpu", "compiler", "emulator"),
    [
        ("aarch64", ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64", "-cpu", "cortex-a53"]),
        ("x86-64-v2", ["cc"], ["qemu-x86_64", "-cpu", "Nehalem"]),
    ],
)
def test_code_for_another_cpu_runs_on_it(tmp_path, cpu, compiler, emulator):
    if not (shutil.which(compiler[0]) and shutil.which(emulator[0])):
        pytest.skip("needs qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross")
    check_program(tmp_path, compiler, emulator, [], cpu=cpu)


def test_it_gives_the_bits_of_the_built_kernel_even_after_a_save(tmp_path):
    built = om.kernel(rms_norm).build(om.spec(("n", 40), "float32"), GAIN)
    built.save(tmp_path / "k.opk")
    for number, kernel in enumerate([built, om.load(tmp_path / "k.opk")]):
        y = np.empty_like(X)
        assert library_function(kernel, tmp_path / str(number))(X, GAIN, y, ctypes.c_int64(6)) == 0
        assert_array_equal(y, built(X, GAIN))
    prototype = "int rms_norm(const float* x, const float* gain, float* out, int64_t n);"
    assert prototype in (tmp_path / "0/rms_norm.h").read_text()


@pytest.mark.parametrize("form", ["shared", "c"])
def test_every_kind_of_parameter(tmp_path, form):
    weights = np.asfortranarray(X[:2, :3])

    def mixed(z, counts, turn, step, flag):
        counts += step
        table = np.array([5, 7, 9], np.int16)[counts % 3]
        return z * turn, (z.real[:2, :3] * weights).T, counts, table * flag, "ignored"

    z, counts = (X + 1j).astype(np.complex64), np.arange(4, dtype=np.int8)
    built = om.kernel(mixed).build(np.asfortranarray(z), counts, 1j, flag=np.True_, step=np.int8(0))
    expected = mixed(z, counts.copy(), 2 - 1j, np.int8(-3), np.True_)[:4]
    found = [np.empty(each.shape, each.dtype) for each in expected]
    scalars = [ctypes.c_double(2), ctypes.c_double(-1), ctypes.c_int8(-3), ctypes.c_bool(True)]
    assert library_function(built, tmp_path, form)(z, counts, weights.copy(), *found, *scalars) == 0
    for got, want in zip([*found, counts], [*expected, expected[2]], strict=True):
        assert_allclose(got, want, rtol=1e-6, atol=1e-6)


def test_its_maths_is_the_compilers(tmp_path):
    graph = _core.Graph("maths")
    (i,) = graph.axes([240])
    x, y = (graph.read(graph.input(name, "float64", [240], [8]), [i]) for name in "xy")
    parameters = [
        _core.CParameter(_core.CParameter.Kind.INPUT, "x", "float64", n, False) for n in (0, 1)
    ]
    for name, arity in _core.MATH_FUNCTIONS.items():
        slot = graph.result(graph.map([240], graph.apply(name, *(x, y)[:arity])), [8])
        parameters.append(
            _core.CParameter(_core.CParameter.Kind.OUTPUT, name, "float64", slot, False)
        )
    _, (_, code) = _core.export_kernel(graph.write(), None, None, "maths", parameters, [])
    (tmp_path / "maths.o").write_bytes(code)
    run(["cc", "-shared", "maths.o", "-o", "maths.so", "-lm"], cwd=tmp_path)
    found, expected = np.zeros((2, len(parameters), 240))
    found[:2] = expected[:2] = X.ravel() * 2, np.round(X.ravel()[::-1] * 3)
    assert ctypes.CDLL(tmp_path / "maths.so").maths(*(row.ctypes for row in found)) == 0
    _core.Executable(graph).time([row.ctypes.data for row in expected], 1)
    assert_array_equal(found, expected)


@pytest.mark.parametrize("form", ["shared", "c"])
def test_failures_are_statuses(tmp_path, form):
    def report(x, at, sign):
        return x[at] if sign > 0 else x

    function = library_function(om.kernel(report).build(GAIN, np.array([0]), 1.0), tmp_path, form)
    out = np.zeros(1, np.float32)
    cases = [(-1, 2.0), (40, 2.0), (0, -2.0)]
    assert [function(GAIN, np.array([i]), out, ctypes.c_double(s)) for i, s in cases] == [0, 1, 3]
    assert "Condition: 0" in (tmp_path / "report.h").read_text()


@pytest.mark.parametrize("form", ["shared", "c"])
def test_scratch_of_any_size_serves_many_threads(tmp_path, form):
    def turned(x):
        sums = np.cumsum(x)
        return sums + sums[::-1]

    function = library_function(om.kernel(turned).build(om.spec("n", "int64")), tmp_path, form)

    def check(size):
        x, out = np.arange(size), np.empty(size, np.int64)
        assert function(x, out, ctypes.c_int64(size)) == 0
        assert_array_equal(out, turned(x))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [0, 9, 8184, 8192, 20_000, 261_600, 262_144, 600_000] * 4))


def test_any_name_is_harmless(tmp_path):
    keys = ["int", "*/ x", "errno", "x", "NULL", "é", "size_t", "a\nb"]
    arrays = dict.fromkeys(keys, om.spec("*/ \\\n??/ n", "float32"))
    built = om.kernel(lambda **arrays: sum(arrays.values())).build(**arrays)
    taken = ["exp", "main", "class", "free", "features", "stdint", "uint"]
    stems = {name: f"kernel_{name}" for name in taken} | {"f32": "f32", "up_": "up_", "../up": "up"}
    stems |= {"9 lives": "kernel_9_lives", "": "kernel", "*/\n#error": "kernel_error"}
    names = [*stems, "x" * 999, "x" * 998, "内核", "函数"]
    files = [built.export(tmp_path / "out", form="c", name=name) for name in names]
    assert [header.stem for header, _ in files[: len(stems)]] == list(stems.values())
    assert len(list(tmp_path.glob("out/*.h"))) == len(names)
    assert max(len(header.stem) for header, _ in files) == 100
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    sources = (source for _, source in files)
    run(["cc", *STRICT, "-fsyntax-only", "-I", tmp_path / "out", *sources])
    includes = "".join(f'#include "{header}"\n' for header, _ in files)
    libraries = "#include <errno.h>\n#include <math.h>\n#include <stdlib.h>\n"
    run(["c++", "-Wall", "-Werror", "-fsyntax-only", "-xc++", "-"], input=libraries + includes)


def test_wrong_options_are_refused(tmp_path, monkeypatch):
    built = om.kernel(total).build(X)
    for options, message in [
        ({"form": "dll"}, "no export form 'dll'"),
        ({"cpu": "z80"}, "no machine 'z80'"),
        ({"form": "c", "cpu": "aarch64"}, "does not go with"),
    ]:
        with pytest.raises(ValueError, match=message):
            built.export(tmp_path, **options)
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv("CC", str(tmp_path / "missing"))
    with pytest.raises(RuntimeError, match="set CC"):
        built.export(tmp_path, form="shared")


def test_the_command(tmp_path, capsys):
    (tmp_path / "exported_file.py").write_text("def scale(x, factor):\n    return x * factor\n")
    inputs = ["-i", "int32[n,m]", "-i", "0.5"]
    assert main(["export", f"{tmp_path}/exported_file.py:scale", *inputs, "-o", str(tmp_path)]) == 0
    assert capsys.readouterr().out.split() == [f"{tmp_path}/scale.h", f"{tmp_path}/scale.o"]
    prototype = "int scale(const int32_t* x, double* out, double factor, int64_t n, int64_t m);"
    assert prototype in (tmp_path / "scale.h").read_text()
