"""From Dynamo's graph to AOTAutograd's, which are functional and in ATen's operators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition

from .._tracing import error
from ._aten import lowering_of
from ._graphs import Role, compile_graph
from ._layers import LAYERS

aten = torch.ops.aten


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    # Core ATen has these, but they are no more than formulas in its other operators.
    formulas = [
        aten._adaptive_avg_pool2d,
        aten._native_batch_norm_legit,
        aten._native_batch_norm_legit_functional,
        aten.native_batch_norm,
        aten.native_group_norm,
        aten.grid_sampler_2d,
        aten.upsample_bicubic2d,
        aten.upsample_bilinear2d,
        aten.upsample_nearest2d,
    ]
    table = {**core_aten_decompositions(), **get_decompositions(formulas), **LAYERS}
    # Random operators stay whole, so that a seed gives the numbers that it gives in eager mode.
    return {
        operator: decomposition
        for operator, decomposition in table.items()
        if lowering_of(operator) is None and torch.Tag.nondeterministic_seeded not in operator.tags
    }


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """What `torch.compile` calls for `backend="opsmith"`. Every `mode` compiles alike.

    `options={"prepack": False}` keeps no packed copies of the weights.
    """
    settings = {"prepack": True, **(options or {})}
    if unknown := sorted(settings.keys() - {"prepack"}):
        raise error(
            ValueError, f"the opsmith backend has no option {unknown[0]!r}", "use 'prepack'"
        )

    def compiler(role: Role) -> Callable[..., Any]:
        packs = role is Role.INFERENCE and bool(settings["prepack"])
        return lambda module, _: make_boxed_func(compile_graph(module, role, packs))

    compiled: Callable[..., Any] = aot_autograd(
        inference_compiler=compiler(Role.INFERENCE),
        fw_compiler=compiler(Role.FORWARD),
        bw_compiler=compiler(Role.BACKWARD),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=_decompositions(),
    )(graph, example_inputs)
    return compiled
