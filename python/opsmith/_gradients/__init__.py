"""Gradients of kernels. The compiler derives them (src/grad); this package says of what.

transforms
    `grad`, `value_and_grad` and `vjp`: which arguments, which results, and in what form.
custom
    `custom_vjp` and `stop_gradient`.
wrapping
    The user's function and its float leaves, for both of those.
tape
    Between traced arrays and the stages that the compiler differentiates.
"""

from .custom import custom_vjp, stop_gradient
from .transforms import grad, value_and_grad, vjp

__all__ = ["custom_vjp", "grad", "stop_gradient", "value_and_grad", "vjp"]
