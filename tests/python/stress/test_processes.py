import importlib.util
import itertools

import pytest
from stress_programs import IS_FULL, output_of

pytestmark = pytest.mark.cpu

BUSY_THREADS = """
    scale = om.kernel(lambda x: np.tanh(x) * 2)
    x = np.ones(1 << 18)
    rounds = [0, 0, 0]

    def keep_calling():
        while True:
            scale(x)
            rounds[0] += 1

    def keep_compiling(own):
        while True:
            step = rounds[own] * 2 + own
            om.kernel(lambda y: np.exp(y) * step)(x[:99])
            rounds[own] += 1

    threading.Thread(target=keep_calling, daemon=True).start()
    for own in (1, 2):
        threading.Thread(target=keep_compiling, args=(own,), daemon=True).start()
    while min(rounds) < 2:
        time.sleep(0.001)
"""


@pytest.mark.parametrize("attempt", range(30 if IS_FULL else 2))
def test_python_may_exit_with_calls_and_compiles_in_flight(tmp_path, attempt):
    program = """
    class Slow:  # It keeps the interpreter in its last phase until the threads want the GIL.
        def __del__(self, sleep=time.sleep):
            sleep(0.1)

    sys.last_to_go = Slow()
    print("done")
    """
    assert output_of(BUSY_THREADS + program, tmp_path, OPSMITH_CACHE_MB="0") == ["done"]


def test_children_forked_among_calls_and_compiles_can_do_both(tmp_path):
    program = f"""
    for child in range({200 if IS_FULL else 8}):
        if (pid := os.fork()) == 0:
            signal.alarm(100)
            fresh = om.kernel(lambda y: y + child)(x)
            os._exit(0 if np.allclose(scale(x), np.tanh(x) * 2) and fresh[-1] == child + 1 else 1)
        print(os.waitpid(pid, 0)[1])
    """
    assert set(output_of(BUSY_THREADS + program, tmp_path, OPSMITH_CACHE_MB="0")) == {"0"}


def test_the_process_goes_on_after_each_kind_of_allocation_fails(tmp_path):
    program = """
    import resource

    @om.script
    def with_scratch(x):
        held = np.zeros(len(x))
        for i in range(1, len(x)):
            held[i] = held[i // 2] + x[i]
        return held[-1]

    def with_a_stage_stored_whole(x):
        return (x.cumsum() * x.cumsum()[::-1]).max()

    kernels = [om.kernel(lambda x: x + 1), om.kernel(with_a_stage_stored_whole), with_scratch]
    resource.setrlimit(resource.RLIMIT_AS, (1 << 38, 1 << 38))
    for kernel in kernels:
        try:
            kernel(np.broadcast_to(1.0, 1 << 37))
        except MemoryError:
            print(np.array_equal(kernel(np.ones(9)), kernel.__wrapped__(np.ones(9))))
    """
    assert output_of(program, tmp_path) == ["True"] * 3


def test_memory_stays_flat(tmp_path):
    program = f"""
    import gc
    import psutil

    x = np.ones(16, np.float32)
    total = om.kernel(lambda x, rate: (x * rate, x.sum()))

    def make_and_drop(step):
        om.kernel(lambda x: x * step + 1)(x)

    def call(step):
        total(x, step / 2)

    def resident_after(work, steps):
        for step in steps:
            work(step)
        gc.collect()
        return psutil.Process().memory_info().rss

    for work, count in ((make_and_drop, {10_000 if IS_FULL else 250}), (call, 1_000_000)):
        before = resident_after(work, range(-count // 5, 0))
        print((resident_after(work, range(count)) - before) / count)
    """
    for_a_kernel, for_a_call = map(float, output_of(program, tmp_path, OPSMITH_CACHE_MB="0"))
    print(f"growth: {for_a_kernel:.0f} bytes a kernel, {for_a_call:.2f} a call")
    # A kernel's code alone takes a page, and the smallest object 16 bytes.
    assert for_a_kernel < (300 if IS_FULL else 4000)
    assert for_a_call < 1


def test_the_import_leaves_out_what_a_plain_kernel_does_not_need(tmp_path):
    program = """
    om.kernel(lambda x: x + 1)(np.ones(3))
    later = ["_calls.explanation", "_scripts", "_shipping", "_tuning", "ops"]
    print([name for name in later if f"opsmith.{name}" in sys.modules])

    def doubled(x):
        return x * 2

    print(om.kernel(lambda x: om.script(doubled)(x))(np.ones(1)))
    """
    assert output_of(program, tmp_path) == ["[]", "[2.]"]


USES = {
    "opsmith": "import opsmith; print(opsmith.kernel(lambda x: (x * 2).sum())(ones))",
    "torch": "import torch; print((torch.from_numpy(ones) * 2).sum().item())",
    "jax": "import jax; print(jax.jit(lambda x: (x * 2).sum())(ones))",
    "numba": "import numba; print(numba.njit(lambda x: x[0] * 2 * len(x))(ones))",
}
# JAX and Numba each bring an LLVM of their own.
FEW_ORDERS = [("opsmith", "torch"), ("jax", "numba", "opsmith")]
ORDERS = list(itertools.permutations(USES)) if IS_FULL else FEW_ORDERS


@pytest.mark.parametrize("order", ORDERS, ids="-".join)
def test_other_compilers_may_be_imported_in_any_order(tmp_path, order):
    if missing := [name for name in order if importlib.util.find_spec(name) is None]:
        pytest.skip(f"needs {missing[0]}")
    uses = [USES[name] for name in order] * 2
    imports = "import numpy as np\nones = np.ones(1 << 18, np.float32)\n"
    lines = output_of("\n".join(uses), tmp_path, imports=imports, OPSMITH_CACHE_MB="0")
    assert lines == ["524288.0"] * len(uses)
