"""`om.tune`, in this process and over Dask. No test depends on how fast a schedule is."""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ship_helpers import GAIN, X, python_command, rms_norm, run_python

import opsmith as om
from opsmith import _core
from opsmith._calls.specialise import Call
from opsmith._cli import main
from opsmith._tuning import bench, campaign, job
from opsmith._tuning.bench import Duel, Machine
from opsmith._tuning.records import Records
from opsmith._tuning.sandbox import LostError, Sandbox

FIXTURES = Path(__file__).parents[1] / "fixtures"
pytestmark = [pytest.mark.cpu, pytest.mark.usefixtures("cache_folder")]


@pytest.fixture(autouse=True)
def seeded_search(monkeypatch):
    seeds = itertools.count()
    dice = SimpleNamespace(Random=lambda: random.Random(next(seeds)))
    monkeypatch.setattr("opsmith._tuning.search.random", dice)


def records(folder):
    return list(folder.glob("tuning/*.jsonl"))


def schedule_in_force():
    return json.loads(om.kernel(rms_norm).build(X, GAIN).source("schedule"))


def captured(function, *args):
    return job.capture(*om.kernel(function)._variant_for(Call(args, {})))


@pytest.fixture
def duels(monkeypatch):
    """Real duels, whose ratios of times come from the script `verdict(number, rounds)`."""
    real, count = Sandbox.duel, iter(range(10**6))

    def script(verdict):
        def duel(sandbox, schedule, rival, rounds):
            real(sandbox, schedule, rival, 1)
            ratio = verdict(next(count), rounds) if schedule != rival else 1
            return Duel(1.0, ratio, ratio < 1)

        monkeypatch.setattr(Sandbox, "duel", duel)

    return script


@pytest.fixture
def few_trials(monkeypatch):
    """Ends a search after four trials, however slow the machine."""
    add = campaign.Search.add

    def counted(search, trial):
        search.is_exhausted = search.tried >= 3
        return add(search, trial)

    monkeypatch.setattr(campaign.Search, "add", counted)


def test_it_reports_both_times_and_leaves_the_arguments_alone(few_trials):
    @om.kernel
    def step(total, x):
        total += x.sum(0)
        return np.exp(x) @ total

    total = GAIN.copy()
    report = om.tune(step, total, x=X, seconds=60)
    assert_array_equal(total, GAIN)
    assert (report.tried, report.failed, report.interrupted) == (4, 0, False)
    assert 0 < report.tuned_seconds <= report.default_seconds
    assert report.improved == (report.record is not None) == (report.speedup > 1)
    assert "default" in str(report) and "tuned" in str(report)
    assert_allclose(step(total, X), np.exp(X) @ (GAIN + X.sum(0)), rtol=1e-4, atol=1e-4)


def test_a_winner_is_used_now_and_by_later_processes(cache_folder, duels, few_trials):
    duels(lambda number, rounds: 0.5)
    default = schedule_in_force()
    kernel = om.kernel(rms_norm)
    kernel(X[:2], GAIN), kernel(X[:3], GAIN)  # Its sizes are now symbolic.
    report = om.tune(kernel, X, GAIN, seconds=60)
    assert records(cache_folder) == [report.record] and report.speedup == 2
    tuned = json.loads(report.record.read_text())["schedule"]
    assert tuned != default
    assert (
        json.loads(kernel._variant_for(Call((X, GAIN), {}))[0].runner.source("schedule")) == tuned
    )
    assert_allclose(kernel(X, GAIN), rms_norm(X, GAIN), rtol=1e-5)
    later = """
        other = lambda a, b, eps=1e-6: a / np.sqrt((a * a).mean(-1, keepdims=True) + eps) * b
        print(om.kernel(other).build(np.ones((6, 40), "f"), np.ones(40, "f")).source("schedule"))
    """
    assert json.loads(run_python(later)) == tuned


def test_a_tuned_built_kernel_saves_its_schedule(tmp_path, cache_folder, duels, few_trials):
    duels(lambda number, rounds: 0.5)
    built = om.kernel(rms_norm).build(om.spec(("n", 40), "float32"), GAIN)
    tuned = json.loads(om.tune(built, X, GAIN, seconds=60).record.read_text())["schedule"]
    shutil.rmtree(cache_folder / "tuning")
    built.save(tmp_path / "k.opk")
    assert json.loads(om.load(tmp_path / "k.opk").source("schedule")) == tuned


def test_the_tuning_of_a_loaded_kernel_serves_later_loads(tmp_path, duels, few_trials):
    duels(lambda number, rounds: 0.5)
    om.kernel(rms_norm).build(X, GAIN).save(tmp_path / "k.opk")
    report = om.tune(om.load(tmp_path / "k.opk"), np.asfortranarray(X), GAIN, seconds=60)
    tuned = json.loads(report.record.read_text())["schedule"]
    assert json.loads(om.load(tmp_path / "k.opk").source("schedule")) == tuned


def crash():
    raise LostError


@pytest.mark.parametrize("final", [lambda: 1.01, crash], ids=["slower", "crash"])
def test_a_winner_that_loses_the_final_is_not_kept(cache_folder, duels, few_trials, final):
    default = schedule_in_force()
    duels(lambda number, rounds: final() if rounds == campaign._FINAL_ROUNDS else 0.5)
    report = om.tune(rms_norm, X, GAIN, seconds=60)
    assert not report.improved and report.speedup == 1
    assert not records(cache_folder) and schedule_in_force() == default


def test_ctrl_c_keeps_the_best_so_far(duels):
    def verdict(number, rounds):
        if number == 3:
            raise KeyboardInterrupt
        return 0.5

    duels(verdict)
    report = om.tune(rms_norm, X, GAIN, seconds=600)
    assert report.interrupted and report.improved
    assert schedule_in_force() == json.loads(report.record.read_text())["schedule"]


@pytest.mark.parametrize(("fate", "word"), [(signal.SIGSEGV, "crashed"), (signal.SIGSTOP, "hung")])
def test_a_crash_or_a_hang_loses_one_candidate(monkeypatch, few_trials, fate, word):
    real, fates = Sandbox.duel, [fate]

    def duel(sandbox, *args):
        if fates:
            sandbox._child[0].send_signal(fates.pop())
        return real(sandbox, *args)

    monkeypatch.setattr(Sandbox, "duel", duel)
    report = om.tune(rms_norm, X, GAIN, seconds=60)
    assert (report.tried, report.failed) == (4, 1)
    ((cause, schedule),) = report.faults.items()
    assert word in cause and cause in str(report) and json.loads(schedule)


def test_a_killed_run_leaves_its_best_record_and_no_process(cache_folder):
    code = """
        import time
        from opsmith._tuning.bench import Duel
        from opsmith._tuning.campaign import Campaign, Sandbox
        duel, add = Sandbox.duel, Campaign._add
        Sandbox.duel = lambda *args: duel(*args) and Duel(1.0, 0.5, True)
        Campaign._add = lambda *args: (add(*args), print(flush=True))
        rms_norm = lambda a, b, eps=1e-6: a / np.sqrt((a * a).mean(-1, keepdims=True) + eps) * b
        om.tune(rms_norm, np.ones((6, 40), "f"), np.ones(40, "f"), seconds=600)
    """
    default = schedule_in_force()
    with subprocess.Popen(python_command(code), stdout=subprocess.PIPE) as tuner:
        tuner.stdout.readline(), tuner.stdout.readline()
        children = psutil.Process(tuner.pid).children()
        tuner.kill()
        tuner.stdout.read()  # Which ends only once the sandbox, which shares it, has gone.
    assert children
    (record,) = records(cache_folder)
    assert default != schedule_in_force() == json.loads(record.read_text())["schedule"]
    assert_allclose(om.kernel(rms_norm)(X, GAIN), rms_norm(X, GAIN), rtol=1e-5)


@pytest.mark.parametrize("change", [lambda y: y * 1.01, lambda y: y * np.nan])
def test_a_candidate_with_other_results_is_refused(change):
    workbench = bench.Bench(captured(rms_norm, X, GAIN), lambda seconds: None)
    default = workbench.setup().default
    assert_allclose(workbench._expected[0], rms_norm(X, GAIN), rtol=1e-5)
    workbench._expected[0][3, 7] = change(workbench._expected[0][3, 7])
    with pytest.raises(bench.WrongResultError):
        workbench.duel(workbench.propose(default, ["memory"], 0), default, 1)


def test_a_job_repeats_strided_complex_and_overlapping_arrays():
    z = (X + 2j).astype(np.complex64)
    workbench = bench.Bench(
        captured(lambda a, b: (a * b).real, z[::-2], z[:3]), lambda seconds: None
    )
    assert_allclose(workbench._expected[0], (z[::-2] * z[:3]).real, atol=1e-5)


def test_what_cannot_be_tuned_is_refused():
    with pytest.raises(IndexError, match="99"):
        om.tune(lambda x, at: x[at], X, np.array([99]))
    for seconds in (0, -1, np.nan, np.inf):
        with pytest.raises(ValueError, match="seconds"):
            om.tune(rms_norm, X, GAIN, seconds=seconds)
    with pytest.raises(TypeError, match="get_executor"):
        om.tune(rms_norm, X, GAIN, executor=object())
    with ThreadPoolExecutor(1) as closed:
        pass
    with pytest.raises(RuntimeError, match="shutdown"):
        om.tune(rms_norm, X, GAIN, executor=closed)


def test_a_folder_that_cannot_be_written_costs_only_the_record(
    tmp_path, monkeypatch, duels, few_trials
):
    duels(lambda number, rounds: 0.5)
    (tmp_path / "file").touch()
    monkeypatch.setenv("OPSMITH_TUNING_DIR", str(tmp_path / "file"))
    built = om.kernel(rms_norm).build(X, GAIN)
    with pytest.warns(RuntimeWarning, match="OPSMITH_TUNING_DIR"):
        report = om.tune(built, X, GAIN, seconds=60)
    assert report.improved and report.record is None
    assert json.loads(built.source("schedule")) != schedule_in_force()


def test_each_number_of_threads_has_its_own_line():
    runner = om.kernel(rms_norm).build(X, GAIN)._runner
    graph, default = runner.graph.write(), runner.source("schedule")
    other = _core.propose(graph, None, default, "memory", 0)
    one, four, many = (Machine(runner.processor, threads) for threads in (1, 4, 64))
    kept = Records("rms_norm", graph)
    path = kept.keep(one, other, Duel(9.0, 1.0, True))
    assert [kept.schedule(each) for each in (one, four)] == [other, None]
    with path.open("a") as file:
        print('{"version": 2, "schedule": "of a later release"}', file=file)
    kept.keep(many, default, Duel(2.0, 1.0, True))
    assert [kept.schedule(each) for each in (one, four, many)] == [other, default, default]
    kept.drop(one)
    assert [json.loads(line).get("threads") for line in path.read_text().splitlines()] == [None, 64]


def test_records_of_version_1_merge_and_survive_damage(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("OPSMITH_TUNING_DIR", str(tmp_path))
    runner = om.kernel(np.negative).build(X)._runner
    name = _core.record_file_name(runner.graph.write(), "an example")
    assert name == "620c7ee33966b59ca666ae66672c3426-9b814a6031e2.jsonl"  # Or old ones are lost.
    path = tmp_path / _core.record_file_name(runner.graph.write(), runner.processor)
    line = (FIXTURES / "version-1.jsonl").read_text().strip()
    record, default = json.loads(line), json.loads(runner.source("schedule"))
    weaker = json.dumps(record | {"tuned_seconds": record["default_seconds"], "schedule": default})
    unfit = json.dumps(record | {"schedule": {"version": 1, "parts": default["parts"] * 2}})
    for text, expected in [
        (f"\ufeff{line}\r\n", record["schedule"]),
        (f"{weaker}{line}", record["schedule"]),
        (f"{line[:-9]}\r{line}\r", record["schedule"]),
        (json.dumps(record, indent=2), record["schedule"]),
        (f"<<<<<<< ours\n{weaker}\n=======\n{line}\n{weaker}\n>>>>>>> theirs", record["schedule"]),
        (line[:-9], default),
        (json.dumps(record | {"version": 2}), default),
        (unfit, default),
    ]:
        path.write_text(text, encoding="utf-8")
        built = om.kernel(np.negative).build(X)
        assert (
            json.loads(built.source("schedule"))["parts"][0]["groups"]
            == expected["parts"][0]["groups"]
        )
        assert_array_equal(built(X), -X)
    assert capfd.readouterr().err.count(f"{path} is ignored") == 2


def test_each_kind_of_machine_has_its_own_search_and_record(
    cache_folder, monkeypatch, duels, few_trials
):
    duels(lambda number, rounds: 0.5)
    real, default = Sandbox.setup, schedule_in_force()
    both_have_started = threading.Barrier(2)
    started = set()

    def setup(sandbox):
        name = threading.current_thread().name
        if name not in started:
            started.add(name)
            both_have_started.wait()
        return real(sandbox)._replace(machine=Machine(name, 1))

    monkeypatch.setattr(Sandbox, "setup", setup)
    with ThreadPoolExecutor(2, "kind") as pool:
        report = om.tune(rms_norm, X, GAIN, seconds=60, executor=pool)
    reports = [report, *report.others]
    assert sorted(each.machine for each in reports) == ["kind_0", "kind_1"]
    assert [json.loads(each.record.read_text())["processor"] for each in reports] == [
        each.machine for each in reports
    ]
    assert schedule_in_force() == default


def test_dask_runs_kernels_and_tunes_despite_a_lost_worker(monkeypatch, capsys):
    array, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 60}
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **options,
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        namespace = {"__name__": "__main__", "om": om, "np": np}
        exec("@om.kernel\ndef halve(x):\n    return np.abs(x) / 2", namespace)  # As in a notebook.
        with monkeypatch.context() as patch:
            patch.setattr("__main__.halve", namespace["halve"], raising=False)
            blocks = array.from_array(X, 3).map_blocks(namespace["halve"], dtype=X.dtype)
            assert_array_equal(client.compute(blocks).result(), np.abs(X) / 2)

        victims = [min(client.run(os.getpid).values())]
        add = campaign.Campaign._add

        def add_and_kill(self, search, trial):
            add(self, search, trial)
            if victims:
                os.kill(victims.pop(), signal.SIGKILL)

        monkeypatch.setattr(campaign.Campaign, "_add", add_and_kill)
        report = om.tune(rms_norm, X, GAIN, seconds=3, executor=client.get_executor())
        graph = str(FIXTURES.parents[2] / "examples/cpp/mul_add.info")
        assert main(["tune", graph, "--seconds=0.1", "--scheduler", cluster.scheduler_address]) == 0
    assert "Fused_Mul_Add on" in capsys.readouterr().out
    assert not victims and report.tried > 0 and report.others == ()
    assert 0 < report.tuned_seconds <= report.default_seconds
    assert_allclose(om.kernel(rms_norm)(X, GAIN), rms_norm(X, GAIN), rtol=1e-5)


def test_the_command_and_akg_use_the_search(tmp_path, capsys, cache_folder, duels, few_trials):
    from akg import tvm
    from akg.utils.kernel_exec import mod_launch, op_build_test

    duels(lambda number, rounds: 0.5)
    (tmp_path / "tuned_file.py").write_text("def total(x):\n    return x.sum(1)\n")
    assert main(["tune", f"{tmp_path}/tuned_file.py:total", "-i", "float32[9,99]"]) == 0
    assert "2.00 times as fast" in capsys.readouterr().out

    def double(x):
        return tvm.compute(x.shape, lambda *i: x(*i) * 2)

    module = op_build_test(double, [X.shape], ["float32"], tuning=True)
    assert_array_equal(mod_launch(module, [X, X]), X * 2)
    kept = [json.loads(path.read_text())["schedule"] for path in records(cache_folder)]
    assert len(kept) == 2 and json.loads(module.get_source("schedule")) in kept
