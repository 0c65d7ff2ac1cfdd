"""Draws programs around one product or convolution, at sizes on either side of a tile's edge.

The numbers are small multiples of a power of two, so that every order of summing gives the same
result, and a term that is lost or counted twice cannot hide in a tolerance.
"""

import math
import random
import re
import warnings

import numpy as np
from comparison import DTYPES, FLOATS, is_inexact
from random_arrays import Placement
from random_programs import Input, Program, spell

TINY = [0, 1, 1, 2, 3, 4, 5]
EDGES = [size + offset for size in (6, 8, 12, 16, 24, 32, 48, 64, 96) for offset in (-1, 0, 1)]
LARGE = [100, 127, 128, 129, 144, 191, 192, 193, 250, 256, 257, 288, 300]
LONG = [511, 768, 1031, 2049, 5000]
#: Within these, float32 holds results and their partial sums exactly.
MAX_OPERAND, MAX_RESULT = 16, 2**16

#: A product of the operands X, Y and Z, and a letter for the size of each of their axes.
PRODUCTS = [
    *[("X @ Y", "mk kn")] * 5,
    *[("X @ Y.T", "mk nk")] * 2,
    ("X.T @ Y", "km kn"),
    ("X @ X.T", "mk"),
    ("X @ Y", "mk k"),
    ("X @ Y", "k kn"),
    ("X @ Y", "bmk bkn"),
    ("X @ Y", "bmk kn"),
    ("X @ Y", "mk bkn"),
    ("X @ Y.mT", "b1mk 2nk"),
    ("np.vecdot(X, Y)", "bmk mk"),
    ("np.dot(X, Y)", "mk bkn"),
    ("np.tensordot(X, Y, ((0, 2), (2, 0)))", "bmk knb"),
    ("np.einsum('mbk,nbk->bmn', X, Y, optimize=True)", "mbk nbk"),
    ("np.einsum('mkb,knb->mnb', X, Y, optimize=True)", "mkb knb"),
    ("np.einsum('mk,k,kn->nm', X, Y, Z)", "mk k kn"),
    ("np.einsum('mk,kn,nb', X, Y, Z)", "mk kn nb"),
    ("(X[:, :, None] * Y).sum(1)", "mk kn"),
    ("(X[:, None] * Y * Z).sum(-1)", "mk nk k"),
    ("np.square(X[:, None] - Y).sum(-1)", "mk nk"),
    ("np.clip(X @ Y, 0, 4) @ Z", "mk kn nm"),
    ("np.clip(X @ Y.mT, -2, 2) @ Z", "bmk bnk bnk"),
    ("np.clip(X @ Y, -8, 8) * np.clip(X @ Z, 0, 2)", "mk kn kn"),
    ("X @ Y + Z", "mk kn mn"),
    ("X @ Y - Z", "mk kn m1"),
]
#: Each keeps the shape of X.
PRODUCERS = (
    "(X + 1) ; abs(X) ; np.maximum(X, 0) ; (X * s) ; X[::-1] ; np.where(X > 1, X, 1) ; (X > 0) ; "
    "np.roll(X, 2, -1) ; np.concatenate([X[3:], -X[:3]]) ; (X - X.max(-1, None, True, 0)) ; "
    "(X + np.arange(X.shape[-1], dtype=np.int8) % 3) ; X[np.arange(len(X)) // 2] ; "
    "np.broadcast_to(X[:1], X.shape)"
).split(" ; ")
EPILOGUES = (
    "np.maximum(X, 0) ; X * s ; X + np.arange(X.shape[-1], dtype=np.int16) ; X - X[::-1] ; "
    "X.sum(-1) ; X.sum(0) ; X.clip(-9, 9).sum() ; X.max(-1) ; X.argmin(-1) ; X.T.copy() ; "
    "X - X.max(-1, keepdims=True) ; X.flatten()[1:] ; X[..., 1::2] + 1 ; X > 0 ; "
    "X[..., 1:] - X[..., :-1] ; X.astype(np.float64) ; np.pad(X, 1) ; np.tril(X[:, :])"
).split(" ; ")
COMMON_DTYPES = [*DTYPES, *map(np.dtype, ["float32"] * 20 + ["float64", "float16", "int8"] * 4)]


def _extent(draw):
    return draw.choice(draw.choices([TINY, EDGES, LARGE, LONG], [2, 5, 5, 1])[0])


def _inputs(draw, shapes, may_blemish=True):
    common = draw.choice(COMMON_DTYPES)
    inputs = []
    for shape in shapes:
        dtype = common if draw.random() < 0.9 else draw.choice(COMMON_DTYPES)
        if dtype.kind in "iu":  # Extremes show a wrong sign extension, or saturation.
            flavour = draw.choice(["small", "wild"])
        else:
            flavour = "blemished" if may_blemish and draw.random() < 0.15 else "small"
        inputs.append(Input(tuple(shape), dtype, flavour, Placement.draw(draw, len(shape))))
    return inputs


def _operand(draw, name, dtype):
    # NumPy rounds halves after every step; a kernel does not.
    if dtype in FLOATS[:2]:
        name += ".astype(np.float32)"
    elif dtype.kind in "iu" and dtype.itemsize < 4 and draw.random() < 0.7:
        name += ".astype(np.int32)"
    return draw.choice(PRODUCERS).replace("X", name) if draw.random() < 0.25 else name


def _program(draw, seed, formula, inputs, calls):
    """Surrounds a formula with producers and epilogues."""
    program = Program(seed, inputs, [], calls)
    for position, (letter, each) in enumerate(zip("abc", inputs, strict=False)):
        program.lines.append(f"{letter} = {_operand(draw, f'x{position}', each.dtype)}")
    formula = re.sub(r"\b[XYZ]\b", lambda found: "abc"["XYZ".index(found[0])], formula)
    program.lines.append(f"y0 = {formula}")
    steps = draw.choice([0, 1, 1, 2])
    for step in range(steps):
        program.lines.append(f"y{step + 1} = {draw.choice(EPILOGUES).replace('X', f'y{step}')}")
    if inputs[0].dtype in FLOATS[:2]:
        program.lines.append(f"y{steps} = y{steps}.astype({spell(inputs[0].dtype)})")
    # No error is allowed, but the sign of a zero is left open.
    program.tolerances = {
        f"y{k}": (0, 0) for k in range(steps + 1) if k == steps or draw.random() < 0.2
    }
    return program


def _is_small(array, limit):
    """Whether the finite numbers are multiples of a power of two, and within `limit`."""
    if array.dtype.kind == "c":  # Which part an infinity makes NaN depends on the order.
        parts = np.stack([array.real, array.imag])
        return np.isfinite(parts).all() and _is_small(parts, limit)
    numbers = np.abs(array[np.isfinite(array)].astype(float))
    return (numbers <= limit).all() and not (numbers * 128 % 1).any()


def _is_exact(program):
    """Whether NumPy accepts the program, and no step of it can round."""
    for call in range(len(program.calls)):
        try:
            state = program.run(call)
        except (ValueError, TypeError, IndexError, OverflowError):
            return False
        if not is_inexact(state["y0"].dtype):
            continue
        for name in filter(re.compile(r"[abc]$|y\d").match, state):
            if not _is_small(state[name], MAX_OPERAND if name in "abc" else MAX_RESULT):
                return False
    return True


def _first_exact(seed, attempt):
    draw = random.Random(seed)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        while not _is_exact(program := _program(draw, seed, *attempt(draw))):
            pass
    return program


def _product(draw):
    formula, axes = draw.choice(PRODUCTS)
    shapes = [[int(c) if c.isdigit() else c for c in each] for each in axes.split()]
    # With an infinity among three factors, the order of the products decides on NaN.
    inputs = _inputs(draw, shapes, may_blemish="Y, Z" not in formula)
    has_blas = not re.search("None|dot|Y, Z", formula) and is_inexact(inputs[0].dtype)
    limit = 3e7 if has_blas else 4e6

    def sizes():
        while True:
            found = {name: _extent(draw) for name in sorted(set(axes) & set("bmkn"))}
            if "b" in found and draw.random() < 0.7:
                found["b"] = draw.randint(1, 7)
            counts = sorted(max(size, 1) for size in found.values())
            largest_array = max(math.prod(counts[1:]), found.get("m", 0) ** 2 // 4)
            if math.prod(counts) <= limit and largest_array <= 5e5:
                return found

    return formula, inputs, _calls(draw, sizes)


def _calls(draw, sizes):
    """Later calls change some of the sizes, which makes those symbolic."""
    first = sizes()
    if draw.random() < 0.65:
        return [first]
    changed = draw.sample(sorted(first), draw.randint(1, len(first)))
    later = (sizes() for _ in range(2))
    return [
        first,
        *({**first, **{k: min(each[k], 2 * first[k] + 9) for k in changed}} for each in later),
    ]


def _convolution(draw):
    rank, is_transposed = draw.choice([1, 2, 2, 2, 2, 3]), draw.random() < 0.3
    groups = draw.choice([1, 1, 1, 1, 2, 3, 17, 32])
    few = [1, 1, 1, 2] if groups > 3 else [1, 3, *EDGES, 128, 130]
    channels, outputs = draw.choice(few), draw.choice(few)

    def per_axis(*choices):
        values = tuple(draw.choice(choices) for _ in range(rank))
        return values if draw.random() < 0.4 else values[:1] * rank

    window = per_axis(1, 1, 2, 3, 3, 3, *[4, 5, 7] * (rank < 3))
    options = {
        "stride": per_axis(1, 1, 1, 2, 2, 3),
        "padding": per_axis(0, 0, 1, 1, 2, 3),
        "dilation": per_axis(1, 1, 1, 1, 2, 3),
        "groups": groups,
    }
    if is_transposed:
        options["output_padding"] = tuple(map(draw.randrange, options["stride"]))
    pair = (groups * channels, outputs) if is_transposed else (groups * outputs, channels)
    places = "dhw"[-rank:]
    inputs = _inputs(draw, [("b", groups * channels, *places), (*pair, *window)], not is_transposed)
    if draw.random() < 0.3:
        inputs[0].placement.order = [0, *range(2, rank + 2), 1]  # Channels last.
    per_place = groups * channels * outputs * math.prod(window)
    longest = min(max(3e7 / per_place / 2, 1) ** (1 / rank), [0, 300, 66, 18][rank])
    least = [
        1 + (2 * pad if is_transposed else max((size - 1) * step - 2 * pad, 0))
        for size, step, pad in zip(window, options["dilation"], options["padding"], strict=True)
    ]

    def sizes():
        found = {
            k: draw.randint(n, max(n, int(longest))) for k, n in zip(places, least, strict=True)
        }
        return {"b": draw.choice([0, *[1, 1, 2, 3] * 5]), **found}

    settings = ", ".join(f"{name}={value}" for name, value in options.items())
    formula = f"ops.conv{'_transpose' * is_transposed}{rank}d(X, Y, {settings})"
    return formula, inputs, _calls(draw, sizes)


def draw_product(seed):
    return _first_exact(seed, _product)


def draw_convolution(seed):
    return _first_exact(seed, _convolution)
