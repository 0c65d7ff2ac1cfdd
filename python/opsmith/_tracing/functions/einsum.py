"""`np.einsum`: from subscripts to labelled factors."""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from .. import dtypes
from ..array import Array
from ..dispatch import implements, xp
from ..errors import error
from ..operands import as_array, deliver, result_type
from ..tracer import Traced
from ..views import Step
from .contractions import Factor, contract_all


def _bad_subscripts(cause: str) -> ValueError:
    return error(ValueError, f"einsum: {cause}", "write subscripts such as 'ij,jk->ik'")


def _parse_term(term: str) -> list[str]:
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term):
        raise _bad_subscripts(f"{term!r} is not letters with at most one '...'")
    return re.findall(r"\.\.\.|\w", term)


def _from_sublists(operands: Sequence[Any]) -> tuple[str, Sequence[Traced]]:
    letters = string.ascii_uppercase + string.ascii_lowercase

    def spell(labels: Sequence[Any]) -> str:
        return "".join("..." if label is ... else letters[label] for label in labels)

    output = f"->{spell(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(spell, operands[1::2])) + output, operands[: len(operands) - 1 : 2]


def _expand(term: list[str], count: int) -> list[Hashable]:
    """Replaces an ellipsis with `count` labels, numbered from the right."""
    return [each for label in term for each in (range(count, 0, -1) if label == "..." else [label])]


def _factor(array: Array, term: list[str]) -> Factor:
    """Labels an operand, taking the diagonal wherever a label is repeated."""
    labels = _expand(term, max(array.ndim - len(term) + 1, 0))
    if len(labels) != array.ndim:
        raise _bad_subscripts(f"{''.join(term)!r} does not fit an array of shape {array.shape}")
    axes = {label: [k for k, each in enumerate(labels) if each == label] for label in labels}
    if any(array.shape[k] != array.shape[each[0]] for each in axes.values() for k in each):
        raise _bad_subscripts(f"a repeated letter needs equal sizes, not {array.shape}")
    steps: list[Step] = [tuple((k, 1) for k in each) for each in axes.values()]
    shape = tuple(array.shape[each[0]] for each in axes.values())
    return Factor(array.viewed(array.view_map.affine(shape, (0,) * array.ndim, steps)), list(axes))


@implements(np.einsum)
def einsum(
    *operands: Traced,
    out: Traced = None,
    dtype: Any = None,
    order: str = "K",
    casting: str = "safe",
    optimize: Any = False,
) -> Traced:
    is_text = bool(operands) and isinstance(operands[0], str)
    subscripts, arrays = (operands[0], operands[1:]) if is_text else _from_sublists(operands)
    inputs, arrow, named = subscripts.replace(" ", "").partition("->")
    terms = [_parse_term(term) for term in inputs.split(",")]
    if len(terms) != len(arrays):
        raise _bad_subscripts(f"{subscripts!r} has {len(terms)} operands, not {len(arrays)}")
    factors = [_factor(as_array(array), term) for array, term in zip(arrays, terms, strict=True)]
    present = {label for factor in factors for label in factor.labels}
    uses = Counter(label for term in terms for label in term if label != "...")
    implied = ["...", *sorted(label for label, count in uses.items() if count == 1)]
    batch = {label for label in present if isinstance(label, int)}
    output = _expand(_parse_term(named) if arrow else implied, len(batch))
    if len(set(output)) != len(output) or not batch <= set(output) <= present:
        raise _bad_subscripts(f"the output of {subscripts!r} repeats, invents or omits an axis")
    wanted = dtypes.supported(dtype or result_type(*(factor.array for factor in factors)))
    for factor in factors:
        dtypes.check_cast(factor.array.dtype, wanted, casting)
    result = contract_all(factors, output, wanted)
    return deliver(result if order == "K" else xp.asarray(result, order=order), out, casting)
