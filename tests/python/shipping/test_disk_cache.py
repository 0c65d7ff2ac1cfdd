"""Compiled code that outlives its process."""

import os
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from ship_helpers import X, python_command, run, run_python

import opsmith as om
from opsmith import _core, _testing
from opsmith._cli import main

pytestmark = pytest.mark.cpu

DOUBLE = "assert om.kernel(lambda x: x * 2)(np.arange(9.0)).sum() == 72"


def entries(folder):
    return sorted(folder.glob("kernels/*.code"))


def double():
    assert om.kernel(lambda x: x * 2)(np.arange(9.0)).sum() == 72


def identities(folder):
    return [(path, path.stat().st_ino) for path in entries(folder)]


def test_a_second_process_takes_the_code_of_the_first(cache_folder):
    run_python(DOUBLE)
    written = identities(cache_folder)
    assert len(written) == 1
    os.utime(written[0][0], (0, 0))
    double()
    assert identities(cache_folder) == written
    assert written[0][0].stat().st_mtime > 0


def test_code_from_the_cache_explains_itself_and_blames_its_own_lines(cache_folder):
    def first(x, at):
        return x[at]

    def second(values, places):
        return values[places]

    x, at = np.arange(4.0), np.array([1, 9])
    om.kernel(first).build(x, at)
    built = om.kernel(second).build(x, at)
    assert len(entries(cache_folder)) == 1
    assert built.explain().startswith("second") and "places" in built.source("graph")
    with pytest.raises(IndexError, match=f"py:{second.__code__.co_firstlineno + 1}"):
        built(x, at)


def test_whatever_changes_the_code_changes_the_key(cache_folder):
    functions = [lambda x: x * 0.0, lambda x: x * -0.0, lambda x: x + 0.0]
    arrays = [X, X.T, X[:5], X[:, ::2], X.astype(np.float64)]
    for _ in range(2):
        for function in functions:
            for x in arrays:
                assert om.kernel(function)(x).tobytes() == function(x).tobytes()
    assert len(entries(cache_folder)) == 15


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="runs older x86 code")
def test_each_processor_has_its_own_entry(cache_folder):
    assert_array_equal(om.kernel(np.negative)(X), _testing.for_machine(np.negative, "x86-64-v2")(X))
    assert len(entries(cache_folder)) == 2


def test_another_build_of_the_compiler_has_its_own_entry(cache_folder, tmp_path):
    package = shutil.copytree(Path(om.__file__).parent, tmp_path / "other/opsmith")
    binary = Path(shutil.copyfile(_core.__file__, package / Path(_core.__file__).name))
    with binary.open("r+b") as file:
        file.seek(file.read(1 << 16).index(b"\3\0\0\0GNU\0") + 8)  # The note with the build id.
        file.write(b"changed!")
    double()
    # Without `site`, no editable install can lead back to this checkout.
    python, *code = python_command(f"assert 'other' in om.__file__\n{DOUBLE}")
    environment = os.environ | {"PYTHONPATH": str(Path(np.__file__).parents[1])}
    run([python, "-S", *code], cwd=package.parent, env=environment)
    assert len(entries(cache_folder)) == 2
    binary.unlink()


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + bytes(len(data) - 99)],
    ids=["empty", "truncated", "zeroed"],
)
def test_a_damaged_entry_is_rebuilt(cache_folder, damage):
    double()
    (entry,) = entries(cache_folder)
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    double()
    assert entry.read_bytes() == whole


def test_an_entry_under_another_name_is_not_run(cache_folder):
    double()
    (entry,) = entries(cache_folder)
    om.kernel(lambda x: x * 3)(np.arange(9.0))
    (other,) = set(entries(cache_folder)) - {entry}
    other.replace(entry)
    double()


def test_it_is_private(cache_folder, capsys):
    double()
    (entry,) = entries(cache_folder)
    assert [stat.S_IMODE(p.stat().st_mode) for p in (entry, entry.parent)] == [0o600, 0o700]
    entry.chmod(0o666)
    double()
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600

    entry.parent.chmod(0o777)
    os.utime(entry, (0, 0))
    double()
    om.kernel(np.negative)(X)
    assert entries(cache_folder) == [entry] and entry.stat().st_mtime == 0
    assert main(["cache"]) == 0 and "It is ignored" in capsys.readouterr().out


def test_a_folder_that_cannot_be_made_costs_only_the_caching(cache_folder):
    cache_folder.write_text("a file")
    double()
    assert cache_folder.read_text() == "a file"


LIMIT_FILES = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))\n"


def test_a_full_disk_costs_only_the_caching(cache_folder):
    run_python(LIMIT_FILES + DOUBLE)
    assert not list(cache_folder.glob("kernels/*.code*"))


def test_a_process_that_dies_in_the_middle_of_a_write_does_no_harm(cache_folder):
    om.kernel(np.negative)(X)
    earlier = identities(cache_folder)
    dies = "import signal, sys; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
    dies += "sys.dont_write_bytecode = True\n"
    no_core = "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    command = python_command(dies + LIMIT_FILES + no_core + DOUBLE)
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGXFSZ
    (draft,) = cache_folder.glob("kernels/*.code.*")
    assert draft.stat().st_size == 64
    assert identities(cache_folder) == earlier
    double()
    assert len(entries(cache_folder)) == 2
    assert main(["cache", "clear"]) == 0 and not draft.exists()


def test_many_processes_share_it(cache_folder):
    code = "for n in range(2, 14): assert om.kernel(lambda x: x.sum())(np.ones(n)) == n"
    processes = [subprocess.Popen(python_command(code)) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert len(list(cache_folder.glob("kernels/*.code*"))) == 12


def test_its_size_is_capped_and_the_oldest_go_first(cache_folder, monkeypatch):
    monkeypatch.setenv("OPSMITH_CACHE_MB", "1")
    double()
    (used,) = entries(cache_folder)
    os.utime(used, (0, 0))
    old = [used.with_name(f"{number:032x}.code") for number in range(1, 17)]
    for number, path in enumerate(old, 1):
        path.write_bytes(bytes(55 << 10))
        os.utime(path, (number, number))
    double()
    for size in range(2, 42):
        om.kernel(np.negative)(np.ones(size))
    assert _core.DiskCache().usage()[1] <= 1 << 20
    assert used.exists() and old[-1].exists() and not old[0].exists()


def test_settings(cache_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("OPSMITH_CACHE_MB", "0")
    double()
    assert not cache_folder.exists()
    monkeypatch.setenv("OPSMITH_CACHE_MB", "1G")
    with pytest.raises(ValueError, match="OPSMITH_CACHE_MB is '1G'"):
        double()
    monkeypatch.delenv("OPSMITH_CACHE_MB")
    monkeypatch.delenv("OPSMITH_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    for base, folder in [(str(tmp_path / "xdg"), "xdg"), ("", ".cache")]:
        monkeypatch.setenv("XDG_CACHE_HOME", base)
        double()
        assert len(entries(tmp_path / folder / "opsmith")) == 1


def test_the_command_shows_and_clears_it(cache_folder, capsys):
    double()
    kept = [cache_folder / "kernels/notes.txt", cache_folder / "tuning/record.jsonl"]
    for path in kept:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    assert main(["cache"]) == 0
    assert f"kernels: 1 in {cache_folder}" in capsys.readouterr().out
    assert main(["cache", "--clear"]) == 0
    assert "kernels: 0" in capsys.readouterr().out
    assert all(path.exists() for path in kept)
