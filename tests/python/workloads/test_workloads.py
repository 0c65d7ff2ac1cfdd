"""What the benchmarks time, and what the examples show, compiles and gives NumPy's results."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import opsmith as om
from benchmarks import engines, limits, scaling
from benchmarks.workloads import WORKLOADS

EXAMPLES = sorted(Path(__file__).parents[3].glob("examples/*.py"))


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload_matches_numpy(name):
    work = WORKLOADS[name]
    work.check(engines.opsmith_kernel(work))


@pytest.mark.parametrize(
    "wrong", [lambda a, b: np.square(a - b) * 1.001, lambda a, b: np.square(a - b, dtype=float)]
)
def test_the_check_refuses_wrong_values_and_types(wrong):
    with pytest.raises(AssertionError):
        WORKLOADS["square_difference_f32"].check(wrong)


def test_demand_counts_bytes_and_operations():
    elements = 1280 * 1024
    expected = limits.Demand(4 * (elements + 1280), 4 * elements, 2 * elements)
    assert limits.demand(WORKLOADS["square_difference_f32"]) == expected
    updated = limits.demand(WORKLOADS["maxwell_step"])
    assert updated.written_bytes == updated.read_bytes


@pytest.mark.parametrize("name", scaling.STEPS)
def test_long_chains_match_numpy(name):
    function = scaling.chain(scaling.STEPS[name], 200)
    x = np.random.default_rng(0).random((130, 150))
    np.testing.assert_allclose(om.kernel(function)(x), function(x), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_example_passes_its_own_checks(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out
