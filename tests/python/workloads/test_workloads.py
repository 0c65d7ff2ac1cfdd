"""What the benchmarks time, and what the examples show, compiles and gives NumPy's results."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import opsmith as om
from benchmarks import engines, limits, scaling
from benchmarks.workloads import GROUPS, WORKLOADS

#: These run with the tests of the PyTorch backend.
NOT_RUN_HERE = {"classify_text.py", "train_network.py"}
EXAMPLES = sorted(
    path
    for path in Path(__file__).parents[3].glob("examples/*.py")
    if path.name not in NOT_RUN_HERE
)
#: The sweep is a few formulas at many sizes, so a small case of each will do.
SWEEP_SAMPLES = """
    bert_qkv_8_oi gpt2_proj_8_io bert_scores_128 resnet_3x3_56_b1 resnet_3x3_28_b1_nhwc
    resnet_down_28_b1 depthwise_5x5_s2 strided_operands vector_matrix f64_odd
""".split()
CHECKED = [work.name for group in GROUPS.keys() - {"sweep"} for work in GROUPS[group]]


@pytest.mark.parametrize("name", sorted(CHECKED) + SWEEP_SAMPLES)
def test_workload_matches_numpy(name):
    work = WORKLOADS[name]
    work.check(engines.opsmith_kernel(work))


@pytest.mark.parametrize(
    "wrong", [lambda a, b: np.square(a - b) * 1.001, lambda a, b: np.square(a - b, dtype=float)]
)
def test_the_check_refuses_wrong_values_and_types(wrong):
    with pytest.raises(AssertionError):
        WORKLOADS["square_difference_f32"].check(wrong)


@pytest.mark.parametrize(
    "wrong",
    [lambda a, b: a[:, 1:] @ b[1:], lambda a, b: (a @ b).astype("f4"), lambda a, b: a @ b * np.nan],
)
def test_the_check_of_the_sweep_refuses_them_too(wrong):
    with pytest.raises(AssertionError):
        WORKLOADS["f64_odd"].check(wrong)


def test_demand_counts_bytes_and_operations():
    elements = 1280 * 1024
    expected = limits.Demand(4 * (elements + 1280), 4 * elements, 2 * elements)
    assert limits.demand(WORKLOADS["square_difference_f32"]) == expected
    assert limits.demand(WORKLOADS["resnet_down_28_b1"]).operations == 2 * 1024 * 512 * 14 * 14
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
