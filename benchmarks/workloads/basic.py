"""AKG's five basic operators."""

from .workload import Workload, normal, positive

SCATTER_SHAPE = (16384, 256)


def cast(x, dtype):
    return x.to(dtype) if hasattr(x, "to") else x.astype(dtype)


def widen(xp, x):
    return cast(x, xp.float32) if x.dtype == xp.float16 else x


def square_difference(xp, a, b):
    return xp.square(a - b)


def xdivy_grad(axis):
    def formula(xp, x1, x2, dy):
        a, b, g = widen(xp, x1), widen(xp, x2), widen(xp, dy)
        d1 = xp.where(a == 0, 0.0, 1 / b) * g
        d2 = xp.where(a == 0, 0.0, -a / xp.square(b)) * g
        return cast(d1, x1.dtype), cast(xp.sum(d2, axis=axis, keepdims=True), x1.dtype)

    return formula


def matrix_diag(xp, d):
    n = d.shape[-1]
    out = xp.zeros((*d.shape, n), dtype=d.dtype)
    out[:, range(n), range(n)] = d
    return out


def scatter_nd(xp, indices, updates):
    out = xp.zeros(SCATTER_SHAPE, dtype=updates.dtype)
    out[indices[:, 0]] = updates
    return out


def scatter_inputs(rng):
    indices = rng.permutation(SCATTER_SHAPE[0])[:4096].reshape(-1, 1).astype("int32")
    return [indices, rng.normal(size=(4096, 256)).astype("float32")]


WORKLOADS = [
    Workload(
        "square_difference_f16", square_difference, normal((8192, 1024), (8192, 1), dtype="float16")
    ),
    Workload("square_difference_f32", square_difference, normal((1280, 1024), (1280, 1))),
    Workload("xdivy_grad_f32", xdivy_grad(0), positive((2048, 1024), (1, 1024), (2048, 1024))),
    Workload(
        "xdivy_grad_f16",
        xdivy_grad(1),
        positive((4096, 1024), (4096, 1), (4096, 1024), dtype="float16"),
    ),
    Workload("xdivy_grad_tiny", xdivy_grad(0), positive((32, 16), (1, 16), (32, 16))),
    Workload(
        "zeros_like", lambda xp, x: xp.zeros_like(x), normal((2048, 1024)), reads_inputs=False
    ),
    Workload(
        "matrix_diag",
        matrix_diag,
        normal((64, 256)),
        {
            "torch": lambda torch, d: torch.diag_embed(d),
            "jax": lambda jax, d: jax.vmap(jax.numpy.diag)(d),
            "opsmith": lambda om, d: om.ops.matrix_diag(d),
        },
    ),
    Workload(
        "scatter_nd",
        scatter_nd,
        scatter_inputs,
        {
            "jax": lambda jax, i, u: jax.numpy.zeros(SCATTER_SHAPE, u.dtype).at[i[:, 0]].add(u),
            "opsmith": lambda om, i, u: om.ops.scatter_nd(i, u, SCATTER_SHAPE),
        },
    ),
]
