import pytest
from stress_programs import output_of

pytestmark = pytest.mark.cpu

# A runner that starts the tests in the background has them ignore SIGINT.
SCRIPTS = """
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt_once_changed(array):
        def watch():
            while not array.any():
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        watcher = threading.Thread(target=watch)
        watcher.start()
        return watcher

    @om.script
    def endless_while(a, n):
        a[0] = 1
        while a[1] < n:
            a[1] = a[1] * 0.5 + 1

    @om.script
    def endless_for(a, n):
        a[0] = 1
        for _ in range(n):
            a[1] = a[1] * 0.5 + 1

    @om.script
    def endless_steps(a, n):
        for _ in range(n):
            for i in range(len(a)):
                a[i] = np.sqrt(a[i] + 2)
            a[0] += a[-1]

    @om.script
    def endless_in_each_thread(a, n):
        a[0] = 1
        for i in range(1, len(a)):
            x = a[i]
            while x < n:
                x = x * 0.5 + 1
            a[i] = x
"""


def test_ctrl_c_stops_each_kind_of_loop_and_the_script_runs_again(tmp_path):
    program = """
    for script in (endless_while, endless_for, endless_steps, endless_in_each_thread):
        a = np.zeros(1 << 18)
        interrupt_once_changed(a)
        try:
            script(a, 10**15)
        except KeyboardInterrupt:
            got, expected = np.zeros(9), np.zeros(9)
            script(got, 1), script.__wrapped__(expected, 1)
            print(np.allclose(got, expected))
    """
    assert output_of(SCRIPTS + program, tmp_path) == ["True"] * 4


@pytest.mark.parametrize("call", ["total(a, 10**14)", "interpreted(endless_while)(a, 10)"])
def test_ctrl_c_stops_a_threaded_total_and_the_interpreter(tmp_path, call):
    program = f"""
    import subprocess
    from opsmith._testing import interpreted

    @om.script
    def total(a, n):
        s = 0.0
        for i in range(n):
            s += np.sin(a[0] * i)
        return s

    a = np.ones(9)
    total(a, 10**5), total(a, 10**6)
    # From another process, as the interpreter keeps the GIL.
    killer = subprocess.Popen(["sh", "-c", "sleep 0.5; kill -INT $PPID"])
    try:
        {call}
    except KeyboardInterrupt:
        print("interrupted")
    killer.wait()
    """
    assert output_of(SCRIPTS + program, tmp_path) == ["interrupted"]


def test_a_handler_of_the_users_lets_the_script_finish(tmp_path):
    program = """
    signal.signal(signal.SIGINT, lambda *_: print("handled"))
    a = np.zeros(2)
    watcher = interrupt_once_changed(a)
    endless_for(a, 10**8)
    watcher.join()
    print(a[1])
    """
    assert sorted(output_of(SCRIPTS + program, tmp_path)) == ["2.0", "handled"]


def test_ctrl_c_ends_the_wait_for_a_long_compile(tmp_path):
    program = """
    from opsmith import _core
    from opsmith._calls.kernel import Kernel

    def long(x):
        for step in range(3000):
            x = np.sin(x - x.mean() * step)
        return x

    def backend(graph):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        return _core.Executable(graph)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    om.kernel(np.negative)(np.ones(9))  # Shows that the cache counts what is finished.
    try:
        Kernel(long, None, backend)(np.ones(99))
    except KeyboardInterrupt:
        print("interrupted with", _core.DiskCache().usage()[0], "finished")
    """
    lines = output_of(program, tmp_path, OPSMITH_CACHE_DIR=str(tmp_path / "cache"))
    assert lines == ["interrupted with 1 finished"]
