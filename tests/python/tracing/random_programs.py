"""Draws NumPy programs a line at a time, keeping each line that NumPy accepts at every size.

Most lines must come out bit for bit as in NumPy, so that later lines may branch and index on them.
A line that is open to rounding carries a tolerance, and is only returned.
"""

import math
import random
import re
import warnings
from dataclasses import dataclass, field

import numpy as np
import reference_ops
from comparison import BFLOAT16, COMPLEX, DTYPES, FLOATS, is_inexact
from numpy.lib.stride_tricks import sliding_window_view
from random_arrays import Placement, is_tame, random_values

NAMES = {"np": np, "bfloat16": BFLOAT16, "sliding_window_view": sliding_window_view}
EXTENTS = [0, 1, 2, 2, 3, 3, 4, 5, 5, 7, 8, 9, 13, 16, 17, 19, 33, 37, 67]
MAX_ELEMENTS = 600_000


@dataclass(frozen=True)
class Rule:
    """A line to fill in. X, Y and Z are arrays; see `Drawer.fillers` for the other capitals."""

    text: str
    #: Whether operands of a float result must be `is_tame`.
    tame: bool = False
    #: Whether NumPy leaves the sign of a zero result open.
    any_zero: bool = False
    complex: bool = False
    #: Units in the last place of the result plus a scale; None if it must be exact.
    tolerance: tuple[float, float] | None = None


def rules(texts, **options):
    return [Rule(text.strip(), **options) for text in texts.split(" ; ")]


POINTWISE = [
    *rules(
        "X + Y ; X - Y ; X + N ; N - X ; -X ; X == Y ; X != N ; np.where(M, X, Y)", complex=True
    ),
    *rules(
        "X.real ; X.imag ; np.conj(X) ; np.where(M, X, N) ; X.astype(np.complex64)", complex=True
    ),
    *rules("X * Y ; X * Y + Z ; X * N - Y ; np.square(X)", tame=True),
    *rules("X * Y ; X ** 3", tame=True, any_zero=True, complex=True),
    *rules("X / Y ; N / X ; X // Y ; X % Y ; X // N ; X % N ; np.fmod(X, Y) ; X - X ; X * 0.0"),
    *rules("abs(X) ; np.sqrt(X) ; np.floor(X) ; np.ceil(X) ; np.rint(X) ; np.sign(X) ; X + 0.0"),
    *rules("X < Y ; X >= N ; W + N > W ; np.isnan(X) ; np.isfinite(X) ; np.logical_or(X, Y)"),
    *rules("X & Y ; X | N ; X ^ Y ; ~X ; X << Y ; X >> 3 ; (X + N) // 12 ; X // -7 ; (X * Y) >> 3"),
    *rules(
        "np.copysign(X, np.where(Y == Y, Y, 1)) ; np.nan_to_num(W) ; np.select([M, X > 0], [X, Y])"
    ),
    *rules(
        "np.maximum(X, Y) ; np.minimum(X, N) ; np.fmax(X, Y) ; np.clip(W, -1, 2)", any_zero=True
    ),
    *rules(
        "X.astype(F) ; X.astype(F).astype(F) ; np.nan_to_num(abs(W)).clip(None, 99).astype(T) ; "
        "(X + 0).astype(bool)"
    ),
    *rules(
        "(X & X).astype(T) ; np.zeros_like(X) ; np.full(X.shape, N) ; X + np.arange(X.shape[-1])"
    ),
]
VIEWS = rules(
    "X[K] ; X[K] ; X[K] ; X.T ; np.moveaxis(X, A, 0) ; X.reshape(-1) ; X.ravel() ; np.flip(X, A) ; "
    "X.reshape(X.shape[::-1]) ; X.reshape(X.shape[0], -1) ; X.T.reshape(X.shape) ; X.copy() ; "
    "np.expand_dims(X, A) ; np.broadcast_to(X, (2, *X.shape)) ; X.diagonal(D) ; np.tril(X, D) ; "
    "sliding_window_view(X, 2, A) ; np.concatenate([X, Y], A) ; np.concatenate([X[K], X], None) ; "
    "np.stack([X, Y], A) ; np.pad(X, P) ; np.pad(X, P, constant_values=1) ; np.pad(X, P, 'edge') ; "
    "np.pad(X, P, 'reflect') ; np.pad(X, P, 'wrap') ; np.roll(X, D, A) ; np.repeat(X, 3, A) ; "
    "np.repeat(X, 2)[::-1] ; np.tile(X, 2) ; np.diff(X, 1, A) ; X[1:] + X[:-1] ; np.diag(X, D)",
    complex=True,
)
REDUCTIONS = [
    *rules(
        "W.sum(R) ; W.sum(R, keepdims=True) ; X - W.sum(A, keepdims=True) ; W.cumsum(A) ; "
        "W.sum(R, where=M) ; W[X > 0].sum() ; W @ Y ; W @ W.T ; Y.T @ W ; (W * Y).sum(R) ; "
        "np.einsum('...i,...i', W, Y) ; np.tensordot(W, W, (0, 0)) ; np.trace(W)",
        tame=True,
        any_zero=True,
        complex=True,
    ),
    *rules(
        "X.max(R) ; X.min(R, keepdims=True) ; X - X.max(A, keepdims=True) ; X.max(R, initial=1) ; "
        "np.nanmin(X, R) ; np.maximum.accumulate(X, A) ; np.sign(X).prod(R) ; "
        "np.sign(X).cumprod(A)",
        any_zero=True,
    ),
    *rules("X.argmax() ; X.argmin(A) ; X.argmax(A) ; X.any(R) ; X.all(R) ; np.count_nonzero(X, R)"),
]
LOOKUPS = rules(
    "X[I] ; X[..., L] ; X[I, ..., L] ; np.take(X, J % 99 - 50, A, mode='wrap') ; "
    "np.take(X, J, mode='clip') ; "
    "np.take_along_axis(X, Y.argmax(-1, keepdims=True), -1) ; X[Y.argmax() % X.shape[0]]",
    complex=True,
) + rules(
    "np.bincount(J.ravel() % 7, minlength=7) ; np.searchsorted(np.maximum.accumulate(X.ravel()), Y)"
)
WRITES = [
    *rules(
        "X[K] = Y ; X[K] = N ; X[...] = Y ; X[X < 1] = N ; X[X > 0] = (X - Y)[X > 0] ; "
        "X[::-1] = X ; X[1:] = X[:-1] ; "
        "X[I] = N ; X[..., L] = X[..., ::-1][..., L] ; X[Y.argmax() % X.shape[0]] = N ; "
        "np.copyto(X, Y, where=M)",
        complex=True,
    ),
    *rules(
        "X += Y ; X -= X.T ; X[K] += N ; X[K] -= Y ; X[1:] += X[:-1] ; X[X != 1] += 1 ; "
        "X[I] *= 3 ; "
        "np.add(Y, Z, out=X, where=M) ; np.add.at(X, I, X.dtype.type(1)) ; "
        "np.add.at(X, (..., L), (X - Y)[..., L].reshape(X[..., L].shape))",
        tame=True,
    ),
]
ROUNDED = [
    *rules(
        "np.exp(X) ; np.tanh(X) ; np.log(X) ; np.sin(X) ; np.arctan2(X, Y) ; "
        "1 / (1 + np.exp(-V)) ; "
        "X * Y ; X * np.pi ; X * 1.0000001 ; np.sqrt(V * V) ; np.hypot(X, Y) ; abs(X) ** 1.5",
        tolerance=(8, 1e-30),
    ),
    *rules("np.log(np.exp(V.clip(-60, None)))", tolerance=(8, 1)),
    *rules(
        "W.mean(R) ; W.var(R) ; W.std(A) ; np.linalg.norm(W, axis=A)", tame=True, tolerance=(512, 1)
    ),
    *rules("X / (Y + 9j) ; abs(X) ; np.exp(X * 0.5j)", tame=True, complex=True, tolerance=(32, 1)),
    # A product with two uses has one value; long sums do not drift; stencils do not blow up.
    *rules("softmax(np.nan_to_num(W).clip(-1e12, 1e12) * 0.37)", tolerance=(512, 1)),
    *rules("((X > 0) * np.float32(1e-4) + np.float32(0.3)).ravel().sum()", tolerance=(1000, 0)),
    *rules("(W + 2e4).var(-1)", tame=True, tolerance=(2e4, 1)),
    *rules("smooth(abs(W).ravel(), 20)", tame=True, tolerance=(64, 0)),
]
HELPERS = """
def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)

def smooth(x, passes):
    for _ in range(passes):
        x = (x[:-2] + 2 * x[1:-1] + x[2:]) * 0.25
    return x
"""
FAMILIES = [POINTWISE, VIEWS, REDUCTIONS, LOOKUPS, WRITES, ROUNDED]
WEIGHTS = [6, 5, 4, 1.5, 3, 1.5]


def blemished(rng, values):
    """Adds so few numbers that are not finite that most sums of products meet none."""
    if values.size and values.dtype in FLOATS:
        values.flat[rng.integers(values.size, size=2)] = rng.choice([np.nan, np.inf, -np.inf], 2)
    return values


@dataclass
class Input:
    #: Each axis is a name among the program's sizes, or a number.
    shape: tuple
    dtype: np.dtype
    flavour: str
    placement: Placement


@dataclass
class Program:
    seed: int
    inputs: list[Input]
    #: Further arguments, as views of those before.
    aliases: list[str]
    #: The sizes of each call.
    calls: list[dict[str, int]]
    lines: list[str] = field(default_factory=list)
    tolerances: dict[str, tuple[float, float] | None] = field(default_factory=dict)

    def arguments(self, call):
        rng, arrays = np.random.default_rng([self.seed, call]), {}
        for each in self.inputs:
            shape = [self.calls[call].get(size, size) for size in each.shape]
            if each.flavour == "blemished":
                values = blemished(rng, random_values(rng, shape, each.dtype, "small"))
            else:
                values = random_values(rng, shape, each.dtype, each.flavour)
            arrays[f"x{len(arrays)}"] = each.placement.place(values)
        for alias in self.aliases:
            arrays[f"x{len(arrays)}"] = eval(alias, {**NAMES, **arrays})
        return {**arrays, "s": [1.5, -0.25, 2.0][call % 3]}

    @property
    def source(self):
        parameters = [f"x{k}" for k in range(len(self.inputs) + len(self.aliases))]
        body = [*self.lines, f"return [{', '.join(self.tolerances)}]"]
        return f"def program({', '.join(parameters)}, s):\n    " + "\n    ".join(body)

    def function(self, ops=reference_ops):
        namespace = {**NAMES, "ops": ops}
        exec(HELPERS + self.source, namespace)
        return namespace["program"]

    def run(self, call):
        """Every name's value after NumPy has run the lines."""
        state = {**NAMES, "ops": reference_ops, **self.arguments(call)}
        exec("\n".join([HELPERS, *self.lines]), state)
        return state

    def __str__(self):
        facts = [f"seed {self.seed}", *self.inputs, *self.aliases, *self.calls]
        return "\n".join(f"# {fact}" for fact in facts) + "\n" + self.source


def spell(dtype):
    return "bfloat16" if dtype == BFLOAT16 else f"np.{dtype.type.__name__}"


class Drawer:
    def __init__(self, seed):
        self.random = draw = random.Random(seed)
        common = draw.choice([*DTYPES, *[np.dtype("float32")] * 8, *[np.dtype("float64")] * 3])
        full = draw.choice(["m", "mn", "mn", "mn", "mm", "kmn", "kmn", "kmnk"])
        inputs = []
        for position in range(draw.randint(1, 4)):
            shape = (
                full if position == 0 else draw.choice([full, full, full[1:], full[::-1], "n", ""])
            )
            shape = tuple(1 if draw.random() < 0.1 else size for size in shape)
            dtype = common if draw.random() < 0.7 else draw.choice(DTYPES)
            flavour = draw.choice(["small", "small", "special", "wild"])
            inputs.append(Input(shape, dtype, flavour, Placement.draw(draw, len(shape))))
        views = ["x0", "x0.T", "x0[::-1]", "x0[1:]", "np.broadcast_to(x0[:1], x0.shape)"]
        can_alias = not inputs[0].placement.gap and not inputs[0].placement.far_apart
        aliases = [draw.choice(views)] if can_alias and draw.random() < 0.2 else []
        calls = [self.sizes(full) for _ in range(draw.choice([1, 3]))]
        self.program = Program(seed, inputs, aliases, calls)
        self.names = [f"x{k}" for k in range(len(inputs) + len(aliases))]
        self.replay()

    def sizes(self, full):
        draw = self.random
        while True:
            sizes = {name: draw.choice(EXTENTS) for name in "kmn"}
            if draw.random() < 0.04:  # Enough for several threads, and for blocked sums.
                sizes[draw.choice(full)] = draw.choice([1031, 4096, 20011, 300_007])
                limit = MAX_ELEMENTS
            else:
                limit = 6000
            if math.prod(max(sizes[name], 1) for name in full) <= limit:
                return sizes

    def replay(self):
        """Runs the lines so far, for each call."""
        self.states = [self.program.run(k) for k in range(len(self.program.calls))]

    def fillers(self, x, y, z):
        draw, example = self.random, self.states[0]
        rank = example[x].ndim
        bounds = ["", "", "", "1", "2", "-1", "-2", "5"]

        def item():
            start, stop, step = (
                draw.choice(bounds),
                draw.choice(bounds),
                draw.choice([1, 1, 2, -1, -3]),
            )
            return draw.choice([f"{start}:{stop}:{step}"] * 4 + [":", "0", "-1", "1", "None"])

        integers = z if example[z].dtype.kind == "i" else f"np.cumsum({z} > 0)"
        integers += ".astype(np.int64)"
        return {
            "X": x,
            "Y": y,
            "Z": z,
            # NumPy rounds halves after every step; a kernel does not.
            "W": f"{x}.astype(np.float32)" if example[x].dtype in FLOATS[:2] else x,
            "V": x if example[x].dtype in FLOATS[2:] else f"{x}.astype(np.float32)",
            "N": draw.choice(
                ["s", "1", "2", "3", "-1", "11", "0.5", "-0.0", "np.float32(2)", "np.int8(3)"]
            ),
            "M": f"({draw.choice([x, y, z])} {draw.choice(['> 0', '< 2', '== 1'])})",
            "K": ", ".join(
                ["..."] * draw.randint(0, 1)
                + [item() for _ in range(draw.randint(1, max(rank, 1)))]
            ),
            "A": draw.randrange(-rank, max(rank, 1)),
            "R": draw.choice(
                [None, -1, 0, tuple(axis for axis in range(rank) if draw.random() < 0.6)]
            ),
            "D": draw.randint(-3, 3),
            "P": (draw.randint(0, 3), draw.randint(0, 6)),
            "T": spell(draw.choice(DTYPES)),
            "F": spell(draw.choice(FLOATS)),
            "J": integers,
            "I": f"{integers} % (2 * {x}.shape[0]) - {x}.shape[0]",
            "L": f"{integers} % {x}.shape[-1]",
        }

    def try_line(self):
        draw = self.random
        (family,) = draw.choices(FAMILIES, WEIGHTS)
        rule = draw.choice(family)
        recency = [1 + position**2 for position in range(len(self.names))]
        fillers = self.fillers(*draw.choices(self.names, recency, k=3))
        text = re.sub(r"(?<![\w.])[A-Z]\b", lambda found: str(fillers[found[0]]), rule.text)
        operands = [state[name] for state in self.states for name in re.findall(r"\bx\d+", text)]
        if not rule.complex and any(each.dtype in COMPLEX for each in operands):
            return
        if any(each.dtype in COMPLEX for each in operands) and not all(map(is_tame, operands)):
            return
        if any(self.may_be_huge(rule, text, state) for state in self.states):
            return
        if family is WRITES:
            self.try_write(rule, text, fillers["X"], operands)
        else:
            self.try_expression(rule, text, operands)

    @staticmethod
    def may_be_huge(rule, text, state):
        operands = [state[name] for name in re.findall(r"\bx\d+", text)]
        largest = max(each.size for each in operands)
        if re.search(r"@|tensordot|diag\(|pad|tril|take|\b[IL]\b", rule.text) and largest > 1500:
            return True
        return math.prod(map(math.prod, {each.shape for each in operands})) > 3 * MAX_ELEMENTS

    def try_write(self, rule, text, target, operands):
        dtype = self.states[0][target].dtype
        if not all(state[target].flags.writeable for state in self.states):
            return
        sources = {each.dtype for each in operands}
        if dtype.kind in "iub" and any(map(is_inexact, sources)):
            return  # C leaves the result open if it is out of range.
        if (
            is_inexact(dtype)
            and rule.tame
            and (dtype.itemsize == 2 or not all(map(is_tame, operands)))
        ):
            return
        if dtype == BFLOAT16 and sources != {dtype}:
            return  # ml_dtypes rounds twice.
        # NumPy itself is unsafe when a masked or indexed write reads what it changes.
        is_indirect = re.search(r"^x\d+\[(\.\.\., )?[(nx]|\.at|where=", text)
        overlaps = any(
            name != target and np.may_share_memory(state[name], state[target])
            for state in self.states
            for name in re.findall(r"\bx\d+", text)
        )
        if (is_indirect or dtype.itemsize != min(each.itemsize for each in sources)) and overlaps:
            return
        if is_indirect and text.endswith((f"= {target}", f", {target})")):
            return
        try:
            for state in self.states:
                exec(text, state)
        except Exception:
            self.replay()
        else:
            self.program.lines.append(text)

    def try_expression(self, rule, text, operands):
        if "mode='wrap'" in text and operands[0].size == 0:  # NumPy's take may never return.
            return
        try:
            values = [eval(text, state) for state in self.states]
        except Exception:
            return
        dtype = getattr(values[0], "dtype", None)
        if dtype not in DTYPES or any(each.size > MAX_ELEMENTS or each.ndim > 6 for each in values):
            return
        if is_inexact(dtype) and rule.tame and not all(map(is_tame, operands)):
            return
        has_half = dtype in FLOATS[:2]
        if (
            dtype == BFLOAT16
            and any(each.dtype != dtype for each in operands)
            and rule not in VIEWS
        ):
            return  # ml_dtypes rounds twice.
        if has_half and len(re.findall(r" [-+*/]+ ", text)) > 1:
            return
        if rule.any_zero and is_inexact(dtype):
            text = f"({text}) + 0.0"
        if has_half and re.search(r" [-+*/%]+ |sqrt|square|diff|\+ 0", text):
            text = f"({text}).astype({spell(dtype)})"
        name = f"x{len(self.states[0])}"
        self.program.lines.append(f"{name} = {text}")
        for state in self.states:
            exec(self.program.lines[-1], state)
        if rule.tolerance is None:
            self.names.append(name)
        if rule.tolerance or self.random.random() < 0.2:
            self.program.tolerances[name] = rule.tolerance


def draw_program(seed):
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        drawer = Drawer(seed)
        length = drawer.random.choice([2, 4, 6, 10, 16])
        for _ in range(10 * length):
            if len(drawer.program.lines) < length:
                drawer.try_line()
        drawer.program.tolerances.setdefault(drawer.names[-1], None)
    return drawer.program
