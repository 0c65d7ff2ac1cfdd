"""Blocks of neural networks and image pipelines, which fusion turns into one pass or a few."""

from .workload import Workload, normal, positive


def gelu(xp, x):
    return 0.5 * x * (1 + xp.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def bias_gelu(xp, x, bias):
    return gelu(xp, x + bias)


def swiglu(xp, a, b):
    return a / (1 + xp.exp(-a)) * b


def softmax(xp, x):
    e = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


def masked_softmax(xp, x, mask):
    return softmax(xp, x * 0.125 + mask)


def log_sum_exp(xp, x):
    top = xp.amax(x, axis=-1, keepdims=True)
    return xp.log(xp.sum(xp.exp(x - top), axis=-1, keepdims=True)) + top


def standardise(xp, x, axis):
    centred = x - xp.mean(x, axis=axis, keepdims=True)
    scale = 1 / xp.sqrt(xp.mean(centred * centred, axis=axis, keepdims=True) + 1e-5)
    return centred * scale, scale


def add_layer_norm(xp, x, residual, gamma, beta):
    return standardise(xp, x + residual, -1)[0] * gamma + beta


def layer_norm_grad(xp, x, dy, gamma):
    unit, scale = standardise(xp, x, -1)
    g = dy * gamma
    centred = g - xp.mean(g, axis=-1, keepdims=True)
    dx = scale * (centred - unit * xp.mean(g * unit, axis=-1, keepdims=True))
    return dx, xp.sum(dy * unit, axis=0), xp.sum(dy, axis=0)


def batch_norm_relu(xp, x, gamma, beta):
    y = standardise(xp, x, (0, 2, 3))[0] * gamma + beta
    return xp.where(y > 0, y, 0.0)


def adam(xp, w, g, m, v):
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g * g
    return w - 1e-3 * (m / (xp.sqrt(v) + 1e-8) + 0.01 * w), m, v


def rotary(xp, x, cos, sin):
    low, high = x[..., :32], x[..., 32:]
    return xp.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)


def transpose_add(xp, a, b):
    return a + xp.swapaxes(b, 0, 1)


def blur(xp, x):
    rows = (x[:, :-2] + x[:, 1:-1] + x[:, 2:]) * (1 / 3)
    return (rows[:-2] + rows[1:-1] + rows[2:]) * (1 / 3)


def nearest_distance(xp, points, centres):
    return xp.amin(xp.sum(xp.abs(points[:, None, :] - centres[None, :, :]), axis=-1), axis=1)


IN_TORCH = {
    bias_gelu: lambda torch, x, b: torch.nn.functional.gelu(x + b, approximate="tanh"),
    swiglu: lambda torch, a, b: torch.nn.functional.silu(a) * b,
    masked_softmax: lambda torch, x, mask: torch.softmax(x * 0.125 + mask, -1),
    log_sum_exp: lambda torch, x: torch.logsumexp(x, -1, keepdim=True),
    add_layer_norm: lambda torch, x, r, g, b: torch.nn.functional.layer_norm(x + r, g.shape, g, b),
    batch_norm_relu: lambda torch, x, g, b: torch.nn.functional.batch_norm(
        x, None, None, g.flatten(), b.flatten(), training=True
    ).relu_(),
}

INPUTS = {
    bias_gelu: normal((1024, 3072), (3072,)),
    swiglu: normal((512, 4096), (512, 4096)),
    masked_softmax: normal((8, 12, 197, 197), (8, 1, 1, 197)),
    log_sum_exp: normal((128, 50257)),
    add_layer_norm: normal((2048, 768), (2048, 768), (768,), (768,)),
    layer_norm_grad: normal((2048, 768), (2048, 768), (768,)),
    batch_norm_relu: normal((16, 64, 56, 56), (64, 1, 1), (64, 1, 1)),
    adam: positive(*[(4_000_000,)] * 4),
    rotary: normal((4, 16, 512, 64), (512, 32), (512, 32)),
    transpose_add: normal((2048, 2048), (2048, 2048)),
    blur: normal((2050, 2050)),
    nearest_distance: normal((4096, 16), (256, 16)),
}

WORKLOADS = [
    Workload(f.__name__, f, inputs, {"torch": IN_TORCH[f]} if f in IN_TORCH else {})
    for f, inputs in INPUTS.items()
]
