"""Each construct of a script against Python, and what is refused."""

import copy
import inspect
import linecache
import math

import numpy as np
import pytest

import opsmith as om

RNG = np.random.default_rng(0)
X, M = RNG.normal(size=23), RNG.normal(size=(7, 9))
K = RNG.integers(0, 23, 23)
SCALE = 3.0
CASES = {}


def case(*args):
    def register(function):
        CASES[function.__name__] = function, args
        return function

    return register


@case(X, 3)
def ranges(x, step):
    out = np.zeros_like(x)
    for i in range(1, len(x), step):
        out[i] += x[i - 1]
    for i in range(len(x) - 2, -1, -2):
        out[i] += out[i + 1]
    for i in range(5, 2):
        out[i] = 99
    return out, i


@case(X, K)
def bounds_from_data(x, ends):
    out = np.zeros(len(ends))
    for i in range(len(ends)):
        for j in range(ends[i] // 2, ends[i], 1 + ends[i] % 3):
            out[i] += x[j]
    return out


@case(K)
def while_break_continue_else(k):
    steps = np.full(len(k), -1)
    for i in range(len(k)):
        if k[i] == 0:
            continue
        n, count = k[i], 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            count += 1
            if count > 12:
                break
        else:
            steps[i] = count
    return steps


@case(X, 0.5)
def early_return(x, level):
    for i in range(len(x)):
        if x[i] > level:
            return i
    return -1


@case(X.copy())
def sorts_its_argument(x):
    for i in range(1, len(x)):
        j = i
        while j > 0 and x[j - 1] > x[j]:
            x[j - 1], x[j] = x[j], x[j - 1]
            j -= 1


@case(X)
def scalar_functions(x):
    out = np.empty((len(x), 4))
    for i, value in enumerate(x):
        out[i, 0] = min(value, 0.5, abs(value) - 1) + max(int(3 * value), -1) + float(i)
        out[i, 1] = math.sqrt(abs(value)) + math.floor(value) + math.atan2(value, math.pi)
        out[i, 2] = np.tanh(value) * np.float32(value) + np.sign(value) + SCALE
        out[i, 3] = round(value) + value % 0.7 + 2**value
    return out


@case(M)
def new_arrays(m):
    rows, columns = m.shape
    a, b = np.full((rows, 2), 7, np.int16), np.ones_like(m, dtype=np.float32)
    c, d = np.full_like(m, 2.5), np.empty(columns, bool)
    for j in range(columns):
        d[j] = m[0, j] > 0
        b[1, j] = c[-1, j] = j
    return a, b, c, d, m.copy()


@case(M.copy())
def slices(m):
    for i in range(1, m.shape[0]):
        row = m[i]
        row[1:] = row[:-1]
        m[i, ::2] += m[i - 1, ::-2] * 2
        m[i, 0] = row[2:5].sum() + np.dot(m[0], row) + m[:i, 3].max()
    return m.T[1:3]


@om.script
def clamp(value, low, high=1.0):
    if value < low:
        return low
    return min(value, high)


def bump(counts, i):
    counts[i] += 1
    return counts[i]


@case(X, K)
def calls(x, k):
    counts, total = np.zeros(len(x), np.int64), 0.0
    for value, i in zip(x, k, strict=True):
        total += clamp(value, low=-0.5) * (counts[i] + bump(counts, i))
    return total, counts


@case(X)
def swaps_arrays(x):
    now, later = x.copy(), np.zeros_like(x)
    for _ in range(5):
        for i in range(1, len(x) - 1):
            later[i] = now[i - 1] - now[i + 1]
        now, later = later, now
    return now, later


@case(X, K)
def guards_its_reads(x, k):
    total = 0.0
    for i in range(len(x)):
        if k[i] + 9 < len(x) and x[k[i] + 9] > 0:
            total += x[i - 1] + (x[i + 5] if i + 5 < len(x) else 1.0)
    return total


@case(X + 1j * X[::-1])
def complex_numbers(z):
    product = 1 + 0j
    for each in z:
        product = product * each / abs(each) + each.real
    return product


@case(np.array([1.0, np.nan, 3.0, -2.0]))
def extremes_pass_over_nan(x):
    low, high = x[0], x[0]
    for each in x:
        low = min(low, each)
        if each > high:
            high = each
    return low, high


@case(np.zeros((0, 3)))
def empty_arrays(m):
    sums = np.ones(m.shape[1])
    for i in range(m.shape[0]):
        for j in range(m.shape[1]):
            sums[j] += m[i, j]
    return sums


@case(M)
def truth_values_add_up(m):
    out = np.zeros(m.shape, np.int64)
    for i in range(m.shape[0]):
        for j in range(m.shape[1]):
            out[i, j] = (i > 0) + (j > 0) + (j < 8) - ((i > 3) - (i < 3))
    return out


@case(50)
def sieve(n):
    is_prime = np.ones(n, bool)
    for i in range(2, n):
        if is_prime[i]:
            is_prime[i * i :: i] = False
    return is_prime


@case(np.array([2**63 + 5], np.uint64))
def wide_integers(x):
    count = 0
    for i in range(64):
        count += int((x[0] >> i) & 1)
    for _ in range(0, 2**63 - 1, 2**62):
        count += 100
    return count


def leaves(result):
    return list(result) if isinstance(result, tuple) else [] if result is None else [result]


@pytest.mark.parametrize("target", ["cpu", "opencl"])
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_python(name, target):
    function, args = CASES[name]
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    results = leaves(om.script(function, target=target)(*ours))
    for got, want in zip([*results, *ours], [*leaves(function(*theirs)), *theirs], strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6 if name == "scalar_functions" else 1e-12)
        assert np.asarray(got).dtype == np.asarray(want).dtype


def test_locals_that_start_as_python_numbers_are_64_bits_wide():
    @om.script
    def totals(small, single):
        count, total = 0, 0.0
        for i in range(len(small)):
            count += small[i]
            total += single[i]
        return count, total

    count, total = totals(np.full(9, 100, np.int8), np.float32([2**24] + [1] * 8))
    assert (count.dtype, count, total.dtype, total) == (np.int64, 900, np.float64, 2**24 + 8)


@om.script
def running_total(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


def test_is_a_stage_of_a_kernel():
    @om.kernel
    def around(x):
        doubled = 2 * x
        running_total(doubled[3:])
        return np.exp(-abs(doubled)) + x

    doubled = np.concatenate([2 * X[:3], np.cumsum(2 * X[3:])])
    np.testing.assert_allclose(around(X), np.exp(-abs(doubled)) + X)


def test_one_build_serves_every_size():
    built = running_total.build(om.spec(("n",), "float64"))
    for size in (0, 1, 23):
        x = X[:size].copy()
        built(x)
        np.testing.assert_allclose(x, np.cumsum(X[:size]))


def test_arguments_that_overlap_see_each_others_writes():
    def shift(source, target):
        for i in range(len(source)):
            target[i] = source[i] + 1

    ours, theirs = X.copy(), X.copy()
    om.script(shift)(ours[:-1], ours[1:])
    shift(theirs[:-1], theirs[1:])
    np.testing.assert_array_equal(ours, theirs)


def test_source_may_come_from_a_notebook(monkeypatch):
    """A notebook keeps each cell in `linecache`, under a name that is no file."""
    cell = "@om.script\ndef first(x):\n    return x[0]\n"
    monkeypatch.setitem(linecache.cache, "<cell 1>", (0, None, cell.splitlines(True), "<cell 1>"))
    names = {"om": om}
    exec(compile(cell, "<cell 1>", "exec"), names)
    assert names["first"](X) == X[0]
    with pytest.raises(OSError, match="source of 'first' cannot be found"):
        exec(compile(cell, "<nowhere>", "exec"), names)


def test_syntax_that_uses_an_enclosing_name_is_refused_for_what_it_is():
    scale = 2

    def scaled(x):
        return [scale * each for each in x]

    with pytest.raises(NotImplementedError, match="a comprehension"):
        om.script(scaled)


def test_identity_with_a_computed_truth_is_refused_on_either_side():
    yes = True

    def on_the_right(x):
        return yes is bool(x[0] > 0)

    def on_the_left(x):
        return bool(x[0] > 0) is yes

    for function in (on_the_right, on_the_left):
        with pytest.raises(NotImplementedError, match="'is', with a computed truth value"):
            om.script(function)(X)


def line_of(function):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if "# Here." in line)


def comprehension(x):
    x[0] = 1
    return [each for each in x]  # Here.  # noqa: C416


def handler(x):
    try:  # Here.
        return x[0]
    except IndexError:
        return 0


def recursion(x):
    return recursion(x)  # Here.


def sorting(x):
    return np.sort(x)  # Here.


def float_index(x):
    return x[len(x) / 2]  # Here.


def past_the_end(x):
    for i in range(len(x)):
        x[i] = x[i + 1]  # Here.


def wild_index(x):
    for i in range(len(x)):
        x[int(x[i] * 1e6)] = 0  # Here.


def unset(x):
    for i in range(len(x)):
        if x[i] > 100:
            found = i
    return found  # Here.


def size_from_data(x):
    return x[: int(x[0])]  # Here.


def assertion(x):
    for each in x:
        if each < 0:
            raise ValueError("negative input")  # Here.


@pytest.mark.parametrize(
    ("function", "kind", "cause"),
    [
        (comprehension, NotImplementedError, "comprehension"),
        (handler, NotImplementedError, "'try'"),
        (recursion, NotImplementedError, "recursion"),
        (sorting, NotImplementedError, "calling sort"),
        (float_index, IndexError, "must be an integer"),
        (past_the_end, IndexError, "index 23"),
        (wild_index, IndexError, "out of"),
        (unset, RuntimeError, "'found' is used before it has a value"),
        (size_from_data, NotImplementedError, "size depends on data"),
        (assertion, ValueError, "negative input"),
    ],
)
def test_an_error_names_its_line(function, kind, cause):
    padded = np.concatenate([X, [7.0]])
    with pytest.raises(kind, match=cause) as raised:
        om.script(function)(padded[:-1])
    assert f"test_script_syntax.py:{line_of(function)}" in str(raised.value)
    assert padded[-1] == 7


def test_a_gradient_needs_a_rule():
    def total(x):
        x = x.copy()
        running_total(x)
        return x

    with pytest.raises(NotImplementedError, match=r"(?s)loops of a script.*custom_vjp"):
        om.vjp(total)(X, cotangent=X)
    with_rule = om.custom_vjp(gradient=lambda x, cotangent: np.cumsum(cotangent[::-1])[::-1])(total)
    np.testing.assert_allclose(om.vjp(with_rule)(X, cotangent=X)[0], np.cumsum(X[::-1])[::-1])
