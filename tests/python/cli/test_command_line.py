"""The `opsmith` command."""

import json
import subprocess
import sys
import traceback

import numpy as np
import pytest

import opsmith as om
from opsmith._cli import main, run

KERNELS = """\
import numpy as np
import opsmith as om

print("imported")

@om.kernel
def scale(x, factor=2.0):
    return x * factor

def step(total, x):
    total += x
    return {"low": x.min(), "high": x.max()}

def broken(x):
    return x / undefined
"""


def described(name):
    return {"tensor_name": name, "shape": [2, 3], "data_type": "float32"}


GRAPH = {
    "input_desc": [[described("x")]],
    "output_desc": [described("y")],
    "op_desc": [
        {"name": "Sqrt", "input_desc": [[described("x")]], "output_desc": [described("y")]}
    ],
}
X = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with some files, and gives its status and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "cli_kernels.py").write_text(KERNELS)
    (tmp_path / "root.info").write_text(json.dumps(GRAPH))
    (tmp_path / "cut.info").write_text(json.dumps(GRAPH)[:-9])
    np.save("x.npy", X)

    def execute(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    yield execute
    for name in [name for name in sys.modules if name.startswith("cli_kernels")]:
        del sys.modules[name]


def test_run_checks_a_graph_on_random_inputs(command):
    status, out, _ = command("run root.info")
    assert status == 0 and "result: float32[2, 3], from 0." in out and "ok: matches" in out
    assert command("run root.info")[1] == out != command("run root.info --seed 1")[1]


def test_run_saves_results(command):
    assert command("run root.info --input x.npy --output y")[0] == 0
    np.testing.assert_array_equal(np.load("y"), np.sqrt(X))
    assert command("run cli_kernels.py:scale -i x.npy -i factor=0.5 -o y.npy --no-check")[0] == 0
    np.testing.assert_array_equal(np.load("y.npy"), X / 2)


def test_run_saves_updated_inputs(command):
    status, out, _ = command("run cli_kernels.py:step -i x.npy -i int8[3]:7..8 -o all.npz")
    assert status == 0 and "total (updated): float32[2, 3], from 7 to 12" in out
    with np.load("all.npz") as saved:
        assert saved["result['low']"] == 7
        np.testing.assert_array_equal(saved["total (updated)"], X + 7)
    np.testing.assert_array_equal(np.load("x.npy"), X)


def test_run_fails_when_the_check_does(command, monkeypatch, tmp_path):
    def differ(*args):
        raise AssertionError("result differs")

    monkeypatch.setattr(run, "verify", differ)
    status, _, err = command("run root.info -o y.npy")
    assert status == 1 and "result differs" in err and not (tmp_path / "y.npy").exists()


@pytest.mark.parametrize(
    ("form", "text"),
    {
        "explain": "1 launch",
        "graph": "sqrt",
        "schedule": "{",
        "loops": "sqrt",
        "llvm": "define",
        "asm": "sqrt",
        "c": "#include",
        "cuda": "__global__",
        "opencl": "OPENCL",
    }.items(),
)
def test_show_prints_each_form(command, form, text):
    status, out, _ = command(f"show root.info --form {form}")
    assert status == 0 and text in out


def test_show_takes_named_sizes(command):
    status, out, _ = command("show cli_kernels.py:scale -i float32[rows,8] --form graph")
    assert status == 0 and "rows" in out


def test_a_saved_kernel_is_run_and_exported(command, tmp_path):
    om.kernel(np.square).build(om.spec(("n", 3), "float32")).save("square.opk")
    assert command("run square.opk -i x.npy -o y.npy")[0] == 0
    np.testing.assert_array_equal(np.load("y.npy"), X * X)
    assert command("export square.opk --cpu aarch64")[0] == 0
    assert "int64_t n);" in (tmp_path / "square.h").read_text()


def test_bench_goes_on_after_a_failure(command):
    status, out, err = command("bench . cli_kernels.py:scale -i x.npy --seconds 0 --json")
    cut, root, scale = json.loads(out)
    assert status == 1 and "[3/3] cli_kernels.py:scale" in err and "truncated" in cut["error"]
    assert (root["kernel"], root["calls"], root["bytes"]) == ("root.info", 3, 48)
    assert scale["run_seconds"] > 0 and scale["compile_seconds"] > 0
    status, out, _ = command("bench root.info --seconds 0")
    assert status == 0 and out.split()[:4] == ["compile", "call", "GB/s", "kernel"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "usage: opsmith"),
        ("show root.info --form prose", 2, "invalid choice"),
        ("bench root.info --seconds nan", 2, "--seconds"),
        ("run absent.info", 1, "absent.info: No such file"),
        ("run absent.py:f", 1, "absent.py: No such file"),
        ("run cut.info", 1, "cut.info: op_desc[0] (Sqrt): output_desc[0]"),
        ("run root.info --target abacus", 1, "abacus"),
        ("run root.info -i float32[4]", 1, "was given float32[4]"),
        ("run root.info -i float33[4]", 1, "float33"),
        ("run root.info -i float32[-4]", 1, "-4"),
        ("run root.info -i float32[2,3]:1..1", 1, "empty range"),
        ("run root.info -i words", 1, "is not an array"),
        ("run root.info -i absent.npy", 1, "absent.npy: No such file"),
        ("run root.info -o a.npy -o b.npy", 1, "has 1 results"),
        ("show root.info -i float64[4]", 1, "leave out --input"),
        ("export root.info -i float64[4]", 1, "leave out --input"),
        ("run cli_kernels.py", 1, "['scale', 'step', 'broken']"),
        ("run cli_kernels.py:other", 1, "no function 'other'"),
        ("run cli_kernels.py:scale", 1, "'x'"),
        ("run cli_kernels.py:scale -i float32[n]", 1, "give a number for every size"),
        ("run cli_kernels.py:broken -i x.npy", 1, "cli_kernels.py:15"),
    ],
)
def test_failures_have_a_status_and_a_cause(command, line, status, message):
    got, _, err = command(line)
    assert got == status and message in err and "Traceback" not in err


@pytest.mark.parametrize("name", ["run", "show", "bench", "info"])
def test_help(command, name):
    assert name in command("--help")[1]
    status, out, _ = command(f"{name} --help")
    assert status == 0 and f"usage: opsmith {name}" in out


def test_a_traceback_can_be_asked_for(command):
    with pytest.raises(NameError) as caught:
        command("run cli_kernels.py:broken -i x.npy --traceback")
    assert "x / undefined" in "".join(traceback.format_exception(caught.value))


def test_it_runs_as_a_module():
    done = subprocess.run([sys.executable, "-m", "opsmith", "info"], capture_output=True, text=True)
    assert done.returncode == 0 and "cpu" in done.stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("scale -i x.npy -o ./cli_kernels.py", "would overwrite the kernel"),
        ("step -i x.npy -i x.npy -o a.npy -o ./a.npy", "a different .npy file"),
        ("scale -i int8[3]:0..1000", "int8 cannot hold"),
        ("scale -i float16[3]:0..1e6", "float16 cannot hold"),
        ("scale -i x.npy --seed -1", "invalid seed"),
    ],
)
def test_run_refuses_what_would_lose_a_file_or_cannot_be_drawn(command, tmp_path, options, cause):
    status, _, err = command(f"run cli_kernels.py:{options}")
    assert status != 0 and cause in err
    assert (tmp_path / "cli_kernels.py").read_text() == KERNELS


def test_bfloat16_is_saved_as_numbers(command):
    assert command("run cli_kernels.py:scale -i bfloat16[3]:1..2 -o y.npy")[0] == 0
    assert np.load("y.npy").dtype == "float32" and np.load("y.npy").min() >= 2
