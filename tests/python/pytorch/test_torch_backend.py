"""torch.compile(backend="opsmith") beside eager mode."""

import copy
import gc
import os
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import opsmith as om
from benchmarks import networks
from opsmith.torch import Report
from opsmith.torch._packing import Packer

ROOT = Path(__file__).parents[3]


@pytest.fixture(autouse=True)
def _fresh_and_seeded():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Threads that spin would slow the other tests.
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield
    torch.set_num_threads(threads)
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, backend="opsmith", **options)


def assert_close(actual, expected, **options):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, **options)


def check(function, *arguments, **options):
    with Report() as report:
        actual = compiled(function, **options)(*arguments)
    assert_close(actual, function(*arguments), check_stride=True)
    return report


def run_python(*arguments):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"},
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_importing_opsmith_leaves_pytorch_alone():
    run_python("-c", "import sys, opsmith; assert 'torch' not in sys.modules")


def test_samples_from_pytorchs_operator_database():
    assert "failed: 0" in run_python(Path(__file__).with_name("opinfo.py"))


# ---- Networks


def test_a_language_model_compiles_whole_and_each_layer_once():
    def report_for(layers):
        with torch.no_grad():
            return check(networks.Transformer(50, 32, 2, layers), *torch.randint(50, (2, 2, 9)))

    shallow, deep = report_for(3), report_for(4)
    assert shallow.share == deep.share == 1
    assert shallow.compiled < deep.compiled
    assert shallow.kernels == deep.kernels


@pytest.mark.parametrize(
    "make",
    [
        lambda: (networks.Transformer(20, 16, 2, 1), torch.randint(20, (2, 3, 7))),
        lambda: (networks.ConvolutionalNetwork(4), (torch.randn(3, 3, 13, 11), torch.arange(3))),
    ],
    ids=["transformer", "convnet"],
)
def test_a_training_step_gives_eagers_gradients_and_statistics(make):
    model, batch = make()
    reference = copy.deepcopy(model)
    with Report() as report:
        compiled(model)(*batch).backward()
    reference(*batch).backward()
    assert (report.graphs, report.share) == (2, 1)
    assert_close([p.grad for p in model.parameters()], [p.grad for p in reference.parameters()])
    assert_close(model.state_dict(), reference.state_dict())


def test_aten_sees_a_saved_tensor_in_the_layout_that_it_expects():
    def function(x, w):
        y = functional.conv2d(x, w).tanh()
        return y.as_strided((5, 5), (1, 7)).square().sum() + y.flatten(1).sort().values[0, 3]

    x, w = torch.randn(2, 3, 6, 6), torch.randn(4, 3, 3, 3, requires_grad=True)
    assert_close(*(torch.autograd.grad(f(x, w), w) for f in (compiled(function), function)))


def test_large_saved_tensors_outlive_later_calls():
    function = compiled(lambda x: (x @ x).tanh().sum())
    inputs = [(torch.randn(200, 200) / 20).requires_grad_() for _ in range(2)]
    ours, theirs = sum(map(function, inputs)), sum((x @ x).tanh().sum() for x in inputs)
    assert_close(torch.autograd.grad(ours, inputs), torch.autograd.grad(theirs, inputs))


def test_attention_with_shared_heads_and_a_query_that_sees_nothing():
    def function(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    mask = torch.rand(5, 7) < 0.7
    mask[2] = False
    operands = [torch.randn(2, *n, 8, requires_grad=True) for n in ((4, 5), (2, 7), (2, 7))]
    assert check(function, *operands).share == 1
    losses = (f(*operands).sin().sum() for f in (compiled(function), function))
    assert_close(*(torch.autograd.grad(loss, operands) for loss in losses))


MASKS = {
    "unmasked": (None, None),
    "causal": (torch.ones(5, 5, dtype=torch.bool).triu(1), None),
    "padded": (None, torch.arange(5) >= torch.tensor([[5], [3]])),
}
MASKS["both"] = MASKS["causal"][0], MASKS["padded"][1]
MASKS["floats"] = torch.full((5, 5), -0.5).triu(1), None


@pytest.mark.parametrize(
    ("masks", "activation", "norm_first"),
    [
        ("unmasked", "relu", False),
        ("padded", "gelu", True),
        ("both", "gelu", False),
        ("floats", "relu", True),
    ],
)
def test_an_encoder_layer_without_gradients_is_compiled(masks, activation, norm_first):
    layer = nn.TransformerEncoderLayer(16, 2, 24, 0.1, activation, 1e-3, True, norm_first).eval()
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.normal_(0, 0.5)
        report = check(layer, torch.randn(2, 5, 16), *MASKS[masks])
    assert not report.fallbacks and report.compiled > 20


@pytest.mark.parametrize("shape", [(1, 5), (2, 1)])
@torch.no_grad()
def test_an_encoder_layer_refuses_a_mask_that_only_broadcasts(shape):
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).eval()
    with pytest.raises(RuntimeError, match="mask shape should be"):
        compiled(layer)(torch.randn(2, 5, 16), None, torch.zeros(shape, dtype=torch.bool))


@pytest.mark.parametrize(("needs", "averages"), [(False, False), (True, False), (True, True)])
def test_multi_head_attention_without_gradients_is_compiled(needs, averages):
    """By the operator, since nn.MultiheadAttention avoids it while it is traced."""

    def function(x, mask):
        operator = torch.ops.aten._native_multi_head_attention
        return operator(x, x, x, 16, 2, *weights, mask, needs, averages, 1)[: 1 + needs]

    weights = [torch.randn(shape) / 4 for shape in ((48, 16), (48,), (16, 16), (16,))]
    report = check(function, torch.randn(2, 5, 16), MASKS["padded"][1])
    assert not report.fallbacks and report.compiled > 10


def test_the_text_example_agrees_with_the_models_own_pipeline(tmp_path):
    """A tiny model with random weights stands in for the published one, so nothing is fetched."""
    program = """
import runpy, sys, torch, transformers as hf
example, folder, *texts = sys.argv[1:]
words = "[PAD] [UNK] [CLS] [SEP] [MASK] a fine dull film indeed".split()
hf.DistilBertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained(folder)
torch.manual_seed(0)
sizes = dict(vocab_size=len(words), dim=16, hidden_dim=32, n_heads=2, n_layers=1)
config = hf.DistilBertConfig(**sizes, initializer_range=0.4)
hf.DistilBertForSequenceClassification(config).save_pretrained(folder)
for found in hf.pipeline("text-classification", folder)(texts):
    print(found["label"], 100 * found["score"])
sys.argv = [example, "--model", folder, *texts]
runpy.run_path(example, run_name="__main__")
"""
    texts = "a fine film indeed", "dull"
    output = run_python("-c", program, ROOT / "examples" / "classify_text.py", tmp_path, *texts)
    rows = [line.replace("%", "").split() for line in output.splitlines()]
    for wanted, found, text in zip(rows[:2], rows[2:4], texts, strict=True):
        assert found[0] == wanted[0] and found[2:] == text.split()
        assert float(found[1]) == pytest.approx(float(wanted[1]), abs=0.06)
    assert "(100.0%)" in output


def test_the_training_example_learns(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train_network.py", "--steps", "60"])
    runpy.run_path(str(ROOT / "examples" / "train_network.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert "(100.0%)" in output
    assert float(output.split()[-1].rstrip("%")) > 90


# ---- Between our kernels


def test_the_report_names_what_ran_in_aten():
    report = check(lambda x: (x * 2).sort().values.lgamma().t() + 1, torch.rand(4, 5))
    assert report.fallbacks == {
        ("aten.sort.default", "it has no lowering"): 1,
        ("aten.lgamma.default", "it has no lowering"): 1,
    }
    assert (report.compiled, report.share) == (3, 0.6)
    assert "1 x aten.sort.default ran in ATen" in str(report)
    assert "launch 1" in report.explain()


def test_a_users_kernel_counts_as_compiled_and_has_its_gradient():
    kernel, x = om.kernel(np.tanh), torch.randn(3, 4, requires_grad=True)
    with Report() as report:
        ours = torch.autograd.grad(compiled(lambda x: kernel(x.t() + 1).sum())(x), x)
    assert_close(ours, torch.autograd.grad((x + 1).tanh().sum(), x))
    assert (report.graphs, report.share) == (2, 1)


def test_a_users_kernel_sees_a_write_to_the_tensor_that_it_captures():
    count, x = torch.zeros(3), torch.ones(3)
    kernel = om.kernel(lambda x: x + count)

    def function(x):
        before = kernel(x)
        count[1:].add_(1)
        return before, kernel(x)

    assert_close(compiled(function)(x), (x, x + count))
    assert_close(compiled(lambda x: kernel(x) * count, fullgraph=True)(x), (x + count) * count)


def test_a_report_covers_only_what_runs_inside_it():
    function = compiled(lambda x: x + 1)
    function(torch.ones(2))
    with Report() as idle:
        pass
    with Report() as busy:
        function(torch.ones(2))
    assert (idle.graphs, idle.share, busy.graphs, busy.share) == (0, 0, 1, 1)


def test_dropout_draws_eagers_random_numbers():
    def function(x):
        return functional.dropout(x + 1, 0.5) * torch.rand(8)

    x, results = torch.randn(8, 8), []
    for each in (compiled(function), function):
        torch.manual_seed(1)
        results.append(each(x))
    assert_close(*results)


def test_complex_empty_and_data_dependent_tensors_go_to_aten():
    def function(x):
        return torch.fft.fft(x * 2).mul(1j).real + 1, x[:0] + 1, x[x > 0].exp().sum() * x

    assert 0 < check(function, torch.randn(6), fullgraph=True).share < 1


def test_an_operator_that_misdescribes_its_result_is_refused():
    @torch.library.custom_op("opsmith_tests::halve", mutates_args=())
    def halve(x: torch.Tensor) -> torch.Tensor:
        return x[::2].clone()

    halve.register_fake(torch.empty_like)
    with pytest.raises(RuntimeError, match="fake implementation"):
        compiled(lambda x: halve(x) + 1)(torch.ones(8))


# ---- PyTorch's rules


def test_mutations_and_views_reach_the_callers_tensors():
    def function(x, y):
        x[1:, ::2] += y.sum()
        y.mul_(2)
        return x.t()[1], (z := x * 3), z[2:]

    ours, theirs = (torch.arange(20.0).view(4, 5) for _ in range(2))
    view, whole, part = compiled(function)(ours, torch.ones(5))
    assert_close((view, whole, part), function(theirs, torch.ones(5)))
    assert_close(ours, theirs)
    assert view.data_ptr() == ours[0, 1].data_ptr()
    assert part.data_ptr() == whole[2].data_ptr()


def test_a_write_is_seen_through_an_argument_that_overlaps():
    def function(x, y):
        x.add_(1)
        return y * 2

    ours, theirs = (torch.arange(6.0) for _ in range(2))
    assert_close(compiled(function)(ours[1:], ours[:3]), function(theirs[1:], theirs[:3]))
    assert_close(ours, theirs)


def test_equal_results_do_not_share_memory():
    x = torch.ones(3)
    results = compiled(lambda x: (x.clone(), x.clone(), x + 0, x + 0))(x)
    assert len({each.data_ptr() for each in (x, *results)}) == 5
    assert_close(results, (x,) * 4)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_results_have_eagers_strides(layout):
    x = torch.randn(2, 3, 8, 8).contiguous(memory_format=layout)
    check(lambda x, w: functional.conv2d(x, w).relu(), x, torch.randn(5, 3, 3, 3))


def test_types_are_promoted_as_pytorch_does():
    def function(small, half, double):
        return small + 300, small / 2, small * half, half + double, half == 0.1, small.sum()

    half = torch.tensor([0.1, 2, 3], dtype=torch.float16)
    check(function, torch.arange(3, dtype=torch.uint8), half, torch.tensor(2, dtype=torch.float64))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_round_after_each_operator(dtype):
    x = torch.arange(1, 40, dtype=dtype) / 7
    check(lambda x: ((x * 7).floor(), (x + 256) - 256, (x * 7).long(), (x * 1e4).isinf()), x)


def test_a_remainder_of_halves_rounds_its_divisor():
    x = torch.arange(1, 40, dtype=torch.bfloat16)
    assert check(lambda x: (x % 0.1, x.fmod(0.1), (x * 99) % (x.long() + 256)), x).share == 1


def test_bounds_beyond_an_integer_type_do_not_wrap():
    def function(x):
        return x.clamp(-1, 300), x.int().clamp(max=2**32 + 5), functional.hardtanh(x, -1, 300)

    assert check(function, torch.tensor([0, 50, 255], dtype=torch.uint8)).share == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.masked_fill(x > 0, 300),
        lambda x: functional.pad(x, (1, 1), value=300),
        lambda x: x.scatter(0, x.long(), 300),
        lambda x: torch.full_like(x.half(), -1e9),
    ],
    ids=["masked_fill", "pad", "scatter", "full_like"],
)
def test_a_fill_that_overflows_is_refused(function):
    with pytest.raises(RuntimeError, match="without overflow"):
        compiled(function)(torch.arange(3, dtype=torch.uint8))


def test_an_empty_piece_has_its_say_in_the_type_of_a_join():
    def function(x, empty):
        return torch.cat([empty, x]), torch.cat([empty, x[x > 1]])

    check(function, torch.arange(5), torch.empty(0), fullgraph=True)


def test_index_fill_counts_from_the_end():
    def function(x, i):
        return x.index_fill(-1, i, 2), x.index_fill(0, i[1], x.sum())

    assert check(function, torch.randn(3, 4), torch.tensor([1, -1])).share == 1


def test_a_compiled_optimiser_step_updates_the_weights():
    layer = nn.Linear(3, 2)
    reference = copy.deepcopy(layer)
    for each, wrap in ((layer, compiled), (reference, lambda step: step)):
        step = wrap(torch.optim.AdamW(each.parameters(), lr=0.1).step)
        for _ in range(2):
            each(torch.ones(3)).square().sum().backward()
            step()
    assert_close(layer.state_dict(), reference.state_dict())


def test_relu_keeps_nan_and_the_sign_of_zero():
    x = torch.tensor([-0.0, 0.0, -1.0, torch.nan])
    assert_close(compiled(lambda x: 1 / x.relu())(x), 1 / x.relu(), equal_nan=True)


def test_max_pooling_reports_eagers_places_among_nans_and_infinities():
    x = torch.full((1, 7, 7), -torch.inf)
    x[0, :2, :3:2] = torch.nan
    pool = nn.MaxPool2d(3, 2, 1, return_indices=True)
    assert_close(compiled(pool)(x), pool(x), equal_nan=True)


def test_index_add_does_not_wrap():
    with pytest.raises(IndexError):
        compiled(lambda x, i: x.index_add(0, i, x[:1]))(torch.ones(3), torch.tensor([-1]))


def test_a_long_chain_of_views_is_cut():
    def function(x):
        for _ in range(40):
            x = x.t()
        return x + 1

    assert check(function, torch.randn(2, 3)).fallbacks.total() == 1


def test_a_split_traces_only_the_pieces_that_are_read(monkeypatch):
    monkeypatch.setattr("opsmith._tracing.trace.MAX_OPERATIONS", 40)
    assert check(lambda x: x.split(2)[47] + x.split(2)[-1], torch.randn(101)).share == 1


def test_a_wide_join_fills_its_kernel_sooner(monkeypatch):
    def function(x):
        return torch.cat(x.split(1)[::-1]) + 1

    monkeypatch.setattr("opsmith.torch._segments._MOST_NODES", 2)
    report = check(function, torch.randn(16))
    assert (report.share, report.kernels) == (1, 2)


def test_a_join_of_very_many_tensors_goes_to_aten():
    report = check(lambda x: torch.cat([x + 1] * 513), torch.randn(2))
    assert report.fallbacks == {("aten.cat.default", "it joins over 512 tensors"): 1}


@pytest.mark.parametrize("token", [-1, 10])
def test_a_bad_token_raises_and_names_its_line(token):
    function = compiled(lambda tokens, table: functional.embedding(tokens, table))
    with pytest.raises(IndexError, match=r"test_torch_backend\.py"):
        function(torch.tensor([1, token]), torch.ones(10, 4))


def test_integer_division_by_zero_raises():
    with pytest.raises(ValueError, match="division by zero"):
        compiled(lambda a, b: a // b)(torch.arange(3), torch.arange(3))


def test_dynamic_shapes_share_kernels():
    layer = nn.Linear(16, 24)

    def function(x):
        y = layer(x[:, 1:]).softmax(1)
        return torch.cat([y, y.flip(1) / x.shape[0]], 1).flatten(0, 1).sort().values.mean(0)

    dynamic, counts = compiled(function, dynamic=True), []
    with torch.no_grad(), Report() as report:
        for shape in ((3, 40), (5, 33), (2, 100), (7, 4)):
            x = torch.randn(*shape, 16)
            assert_close(dynamic(x), function(x))
            counts.append(report.kernels)
    assert report.graphs == 1
    assert len(set(counts)) == 1


def test_equal_segments_may_depend_on_different_symbols():
    a, b = (torch.randn(5, 10, 5, n)[..., 0].requires_grad_() for n in (2, 3))
    losses = (f(a, b).sum() for f in (compiled(torch.hypot, dynamic=True), torch.hypot))
    assert_close(*(torch.autograd.grad(loss, (a, b)) for loss in losses))


def test_a_tensor_whose_storage_was_freed_is_refused():
    function, x = compiled(lambda x: x + 1), torch.ones(8)
    function(x)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="has no memory"):
        function(x)


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="no option 'freeze'"):
        compiled(lambda x: x + 1, options={"freeze": True})(torch.ones(1))


# ---- Packed weights


def _replace(layer):
    layer.weight = nn.Parameter(torch.randn_like(layer.weight))


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight[3, 4, 1, 1].add_(5),
        lambda layer: layer.weight.data[3, 4, 1, 1].add_(5),
        lambda layer: torch.from_dlpack(layer.weight.detach())[3, 4].fill_(1),
        lambda layer: setattr(layer.weight, "data", torch.randn_like(layer.weight)),
        _replace,
    ],
    ids=["in place", "through data", "through DLPack", "new data", "new parameter"],
)
def test_a_changed_weight_is_packed_again(change):
    layer, x = nn.Conv2d(16, 70, 3), torch.randn(1, 16, 12, 12)
    function = compiled(layer)
    with torch.no_grad(), Report() as report:
        assert_close(function(x), layer(x))
        packed = report.packed_bytes
        change(layer)
        assert_close(function(x), layer(x))
    gc.collect()
    assert report.packed_bytes == packed >= layer.weight.nbytes


def test_layers_that_share_a_graph_each_pack_their_weights_once(monkeypatch):
    packs, pack = [], Packer._pack
    monkeypatch.setattr(Packer, "_pack", lambda *args: packs.append(None) or pack(*args))
    layers, x = [nn.Conv2d(16, 64, 3) for _ in range(2)], torch.randn(1, 16, 12, 12)
    function = compiled(lambda layer: layer(x))
    with torch.no_grad(), Report() as report:
        expected = [layer(x) for layer in layers]
        assert_close([function(layer) for layer in layers * 2], expected * 2)
    assert (report.graphs, len(packs), report.packed_bytes) == (1, 2, 2 * layers[0].weight.nbytes)


def test_packing_can_be_turned_off():
    with torch.no_grad():
        report = check(nn.Conv2d(16, 64, 3), torch.randn(1, 16, 12, 12), options={"prepack": False})
    assert (report.share, report.packed_bytes) == (1, 0)


@torch.inference_mode()
def test_a_weight_without_a_version_is_packed_again():
    layer, x = nn.Conv2d(16, 64, 3), torch.randn(1, 16, 12, 12)
    assert check(layer, x).packed_bytes > 0
    layer.weight[3, 4] = 1
    check(layer, x)


@pytest.mark.parametrize("when", ["before", "after"])
@torch.no_grad()
def test_a_weight_that_numpy_can_write_keeps_no_copy(when):
    layer, x = nn.Conv2d(16, 64, 3), torch.randn(1, 16, 12, 12)
    if when == "after":
        assert check(layer, x).packed_bytes > 0
    array = layer.weight.numpy()
    for value in (1, 2):
        array[3, 4, 1, 1] = value
        assert check(layer, x).packed_bytes == 0


# ---- Threads


def test_kernels_run_on_as_many_threads_as_pytorch_has():
    program = """
import os, torch
function, x = torch.compile(lambda x: (x @ x).sin(), backend="opsmith"), torch.rand(256, 256)
alone, before = function(x), len(os.listdir("/proc/self/task"))
torch.set_num_threads(3)
waiting = len(os.listdir("/proc/self/task"))
assert function(x).equal(alone)
ours = len(os.listdir("/proc/self/task"))
torch.ones(1 << 20).sin()
print(ours - waiting, len(os.listdir("/proc/self/task")) - ours)
"""
    assert run_python("-c", program).split() == ["2", "0"]


def test_several_threads_may_call_one_graph():
    layer, inputs, results = nn.Conv2d(16, 64, 3), torch.randn(4, 1, 16, 12, 12), {}
    function = compiled(lambda x: layer(layer(x)[:, :16].relu()))

    @torch.no_grad()
    def work(number):
        torch.set_num_threads(1)
        results[number] = [function(inputs[number]) for _ in range(10)]

    work(0)
    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for number, x in enumerate(inputs):
        assert_close(results[number], [layer(layer(x)[:, :16].relu())] * 10)
