"""Short NumPy programs, whose last expression is the result. An indented line continues one.

They may use these arguments, in which `m` and `n` change from call to call:

    a, b   (m, n) float64      f   (m, n) float32 in Fortran order    t  (3, m, n) float64
    g      (m, n) with NaN     z   (m, n) complex128                  h  (m, n) float16
    i      (m, n) int32        p   (m, n) bool                        o  0-d float64
    v      (n,) float64        u   (m,) float64                       k  (m,) indices in [-n, n)
    s      a Python float      c   a Python int, which is m
"""

ARITHMETIC = """
a + b * v - u[:, None] / 3, -a, +a, abs(a), a // b, a % b, divmod(a, 2), 2 ** a, 1 / b
i + 1, i // 2, i % -3, i << 2, i >> 1, ~i, i & 5, i | i, i ^ 3, i ** 2, i / 2, 7 - i
p & ~p, p | (a > 0), p ^ p, p + p, p * a, p ** 2, (a > 0) == p
f * s, f + np.float64(2), f * c, i * s, i + c, h * s, h + f, f * o, o + 1, o * o
z * z, z / (z + 9), z.conj(), abs(z), z.real, z.imag, z * 1j, np.exp(1j * a), np.angle(z), f * 1j
a + u
np.add(a, b, out=a), np.sqrt(abs(b), b)
np.add(a, 1, out=b, where=p); np.negative(v, out=a, where=v > 0)
np.add(i, i, dtype=np.float32), np.multiply(a, b, dtype=np.float32), np.add(a, b, out=f)
np.add(a, b, out=i)
np.add(a, b, out=i, casting="unsafe")
np.divmod(a, b, out=(a, None)), np.modf(a), np.frexp(f)
np.where(p, a, 0), np.where(i, 1, 2.5), np.where(p, f, s), np.where(p[:, :1], v, i)
np.select([a > 1, a < -1], [a, 2], 7), np.select([p], [i])
np.clip(a, -1, 1), a.clip(min=0), i.clip(max=1), np.clip(i, -0.5, v), np.clip(i, -2**40, 1)
np.round(a), a.round(1), np.round(a * 100, -1), np.round(i), np.round(i * 7, -1), z.round(1)
np.isclose(a, a + 1e-9), np.isclose(g, g, equal_nan=True), np.isclose(i, 1), np.allclose(a, b)
np.array_equal(a, a), np.array_equal(g, g), np.array_equal(g, g, equal_nan=True),
    np.array_equal(a, v)
np.nan_to_num(g), np.nan_to_num(1 / (a * 0), posinf=5), np.nan_to_num(i),
    np.nan_to_num(z / 0, neginf=0)
np.nan_to_num(g, copy=False, nan=s)
np.sinc(a), np.isposinf(1 / (a * 0)), np.isneginf(a), np.isreal(z), np.iscomplex(z),
    np.angle(a, deg=True)
np.polyval([1, 2, 3], a), np.polyval(v[:3], u)
np.piecewise(a, [a < 0, a > 1], [lambda x: -x, 3, np.square])
np.choose(i % 2, [a, v]), np.choose(i, [1, 2, 3], mode="clip"), np.choose(i, [a, b], mode="wrap")
np.choose(i, [a, b])
np.vectorize(lambda x, y: math.erf(x) + max(x, y))(t, 0.5) if t.size else 0
np.apply_along_axis(lambda row: np.convolve(row, [1, s]) / row.max(), 0, t) if t.size else 0
a.astype(np.int16), i.astype(float), a.astype(bool), np.float32(a), np.int64(p),
    a.astype(a.dtype, copy=False)
a.view(np.int64), f.view(np.uint32) >> 3, p.view(np.uint8), h.view(np.int16)
w = a.view(np.int64); w &= 2**63 - 1
np.interp(a, [-1, 0, 1, 2], [np.inf, np.inf, 1, -np.inf]), np.float_power(-1 / (a * 0), 0.5),
    (o * 0 - np.inf) ** 0.5
[np.signbit(x) for x in ((0 * -abs(v))[None].sum(0), (0 * -abs(a)).sum(()), (0 * -abs(o)) ** 0.5)]
np.array(h / 3, np.float16).astype(float)
np.fft.fftshift(a), np.fft.ifftshift(t, 1), np.fft.fftfreq(c + 1, s), np.fft.rfftfreq(c + 1)
[series(a, [1, s, -2, 0.5]) for series in (polynomial.polyval, chebyshev.chebval, legendre.legval,
    laguerre.lagval, hermite.hermval, hermite_e.hermeval)]
polynomial.polyval(f, [2]), chebyshev.chebval(u, t[:, :2, 0:1]), legendre.legval(s, [1, 2])
stats.norm.pdf(a, s, v), stats.norm.cdf(f), stats.norm.sf(i, 1), stats.norm.logpdf(o, scale=2),
    stats.norm.ppf(0.9) * a
special.erf(a), special.erfc(f), special.expit(i), special.softmax(v[:1] + a, 0)
special.logsumexp(t, 0), special.log_softmax(t, 0), special.logsumexp(t, 0, b=abs(t), keepdims=True)
"""

SCALARS = """
s + 1, s * s, s / 3, s // 0.25, s % 0.25, -s, abs(s), s ** 2, 2 ** s, s > 1, c + 1, c * c, c // 2,
    c % 3, c / 2
s / c
c ** 2, 0.9 ** c, (c + 1) ** -1, c << 2, c >> 1, c & 3, c & 5, c | 1, -c, ~c, abs(2 - c),
    c * 2**61 > 2**62
(s - 2) ** 0.5, s * 1j, (s + 1j) * z, complex(s, 2).conjugate(), (s + 2j).imag
int(s), round(s * 7), math.floor(s), math.ceil(s), float(c), bool(c), round(s, 1), divmod(c, 2)
math.sqrt(s), math.exp(-s), math.log(s, 2), math.hypot(s, c, 1), math.erf(s), math.isnan(s),
    math.gamma(s)
math.sqrt(1 - s)
f / math.sqrt(c + 1), f / np.sqrt(c + 1), f * np.float32(s), f * float(o), f * o.item(),
    f / np.prod(a.shape)
math.sqrt(abs(o)) * f, int(o * 3), a.sum().item(), float(i.sum()), bool(o > 0)
a * 2 if s > 1 else a - 1, a if c % 2 else b
min(c, 4), max(s, 1.0), min(o[()], o * 2), max(a.sum(), b.sum(), o[()]), sum(a), sum([a, b], 1),
    sum(i[:, :1].ravel())
max(v), min(u), all(v > 0), any(v > 0)
len(a), a.shape, a.size, a.ndim, a.nbytes, f.itemsize, np.shape(v), np.size(a, 1), np.ndim(s)
isinstance(a, np.ndarray), isinstance(s, float), isinstance(c, (str, int)),
    isinstance(a.sum(), np.floating), np.isscalar(a), np.isscalar(s)
f + np.finfo(f.dtype).eps, i.clip(0, np.iinfo(np.int8).max), np.result_type(f, i),
    np.iscomplexobj(z), f.dtype == np.float32
[hasattr(x, name) for x in (a, s, c, o + 1) for name in ("shape", "__len__", "base")],
    getattr(s, "ndim", None), getattr(a, "ndim", None), a.__class__ is np.ndarray
np.uint8(s * 100), np.int8(-s * 60), i.astype(np.uint8) + int(abs(o) * 9)
i[...] = s * np.nan
a[...] = s * 1j
(s * 9) ** 300
s * 1j < 1
x, y, w = t; [x + y for _ in range(2)], w
[row.sum() for row in a], v.tolist(), [n * x for n, x in enumerate(v.flat)]
o[()], o[...], o[None], o.T, o.reshape(1), o.sum(), o.argmax(), o.cumsum(), np.asarray(o + 1),
    np.array(s), o.copy()
x = o + 1; y = x; x += 1; x, y
o += 1; o[...] *= 2; o
a[c - 1], v[:c], v[-c:], np.arange(c), np.ones((c, 2)), np.roll(v, c), np.repeat(v, c), np.pad(v, c)
"""

CONSTRUCTORS = """
np.zeros(a.shape), np.ones((2, len(v)), int), np.full(a.shape, s), np.full((2, len(v)), v),
    np.full(3, c, np.int8)
np.zeros_like(f), np.ones_like(i, float), np.full_like(i, 2.5), np.zeros_like(a, shape=3),
    np.empty_like(a).shape
np.zeros((c - 3, 2))
np.array(a), np.asarray(a), np.asarray(a, np.float32), np.array(v, ndmin=3), np.copy(f),
    np.ascontiguousarray(a)
np.array([s, 1, o]), np.array([[s, 2], [c, 4]], np.float32), np.array([a, b]),
    np.asarray((v, v * 2)), np.array([])
np.fromiter((x * 2 for x in t.sum((1, 2))), float), np.fromiter(iter([s, 1, 2]), np.float32, 2),
    np.array(collections.deque([a, b])), np.stack(collections.deque([a, b]))
np.array([s * j for j in range(70)]), np.concatenate([a[: j % 3] for j in range(70)])
a[np.tril_indices_from(a)], np.triu_indices_from(a, 1)
np.arange(len(v)), np.arange(1, c), np.arange(c, 0, -2), np.arange(0.0, c), np.arange(0, s, 0.25),
    np.arange(c, dtype=np.float32)
np.linspace(0, 1, len(v)), np.linspace(s, 2, 5, endpoint=False), np.linspace(v, 3, c, axis=-1),
    np.linspace(0, 9, 4, dtype=int)
np.linspace(0, s, c, retstep=True), np.logspace(0, 1, c), np.geomspace(s, 9, c)
np.eye(c), np.eye(c, len(v), 1, int), np.identity(c), np.tri(c, 4, -1), np.indices(a.shape),
    np.indices(a.shape, sparse=True)
np.meshgrid(u, v), np.meshgrid(u, v, k, indexing="ij", sparse=True),
    np.fromfunction(lambda y, x: y * s + x, a.shape)
np.mgrid[0:c, 1:3], np.ogrid[0:c, 0:1:3j], np.r_[v, 0, 1:3], np.c_[u, a]
np.linalg.inv(np.eye(3) + np.ones((3, 3))) @ t[:, :1].reshape(3, -1), np.hanning(5) * s,
    np.sort(np.array([3, 1]))
w = np.array([1.0, 2.0, 1.0]); w /= w.sum(); w[0] * t[0] + w[1] * t[1], w
[t[j] for j in np.arange(2)], t[np.array([True, False, True])], t[np.argsort([3, 1, 2])],
    t.reshape(np.prod(t.shape[:2]), len(v))
"""

VIEWS = """
a[1:], a[:-1, ::2], a[::-1], a[2:5, -3:], a[5:1:-2], a[:, -2::-1], a[None, ..., None], a[...],
    a[9:], a[-9:2], a[:, :-9:-1]
a[0], a[-1, 1:], a[1, 1], t[1, ..., 0], t[np.int64(2)]
a[0, 0, 0]
a[0.5]
a.T, t.transpose(1, 0, 2), np.swapaxes(t, 0, -1), np.moveaxis(t, 0, -1), np.rollaxis(t, 2), t.mT,
    np.permute_dims(t, (2, 0, 1))
a.reshape(-1), a.ravel(), a.flatten(), t.reshape(3, -1), t.reshape(len(v), 3, c),
    a.reshape(-1, order="F")
f.ravel(), f.ravel("F"), f.ravel("K"), f.T.reshape(-1), f.reshape(-1, order="A"),
    t[::2].reshape(2, -1), v[::2].ravel(), v[::2].reshape(-1, 1)
a.reshape(2, -1)
np.expand_dims(a, (0, -1)), a[:, None].squeeze(1), np.squeeze(a), np.atleast_1d(o),
    np.atleast_2d(v, a), np.atleast_3d(a)
np.flip(t), np.flip(t, 1), np.fliplr(a), np.flipud(a), [np.rot90(a, turns) for turns in range(4)]
np.broadcast_to(v, t.shape), np.broadcast_arrays(u[:, None], v),
    np.broadcast_shapes(a.shape, (3, 1, 1))
np.concatenate([a, b, i]), np.concatenate([a, u[:, None]], 1), np.concatenate([a, v], None),
    np.concatenate(t), np.concatenate([v[:0], v, [1]])
np.concatenate([a, b.T])
np.stack([a, b], -1), np.stack(t, 1), np.vstack([a, v]), np.hstack([u, v, s]), np.dstack([a, b]),
    np.column_stack([u, a])
np.block([[a, b], [b, a]]), np.append(a, 1), np.append(a, b, 0), np.insert(v, 0, s),
    np.insert(a, c, v, 0), np.concatenate([i, i], dtype=float)
np.delete(a, 0, 0), np.delete(v, [0, -1]), np.delete(a, slice(None, None, 2), 1)
np.split(t, 3), np.split(a, [1, 3], 1), np.array_split(v, 3), np.hsplit(a, [2]), np.vsplit(t, 1),
    np.dsplit(t, [1]), np.unstack(t)
np.split(a, 2)
np.roll(a, 1), np.roll(a, -2, 1), np.roll(a, (1, 11), (0, 1)), np.roll(a, 1, (0, 1)),
    np.roll(v, i.sum())
np.repeat(a, 2), a.repeat(3, 0), np.repeat(t, [1, 0, 2], 0), np.tile(v, 2), np.tile(a, (2, 1, 3)),
    np.tile(t, 2), np.resize(v, (3, 4))
np.pad(a, 1), np.pad(i, ((0, 2), (1, 0)), constant_values=7),
    np.pad(a, (1, 2), constant_values=((1, 2), (3, s))), np.pad(p, [(1,), (2,)])
[np.pad(a, (2, 9), mode) for mode in ("edge", "wrap", "reflect", "symmetric", "maximum", "minimum",
    "mean")]
np.pad(i, 2, "mean", stat_length=2), np.pad(a, (1, 3), "linear_ramp", end_values=(1, 2))
np.tril(a), np.triu(t, 1), np.tril(p, -1), np.triu(v), np.diag(v), np.diag(u, -2), np.diag(a, 1),
    np.diagflat(a), np.vander(v, 3)
a.diagonal(), np.diagonal(t, -1, 2, 0), np.trace(a), t.trace(1, 1, 2), np.trace(i),
    np.linalg.trace(t), a.diagonal(7)
sliding_window_view(v, 2), sliding_window_view(a, (2, 3)).sum((2, 3)),
    sliding_window_view(t, 2, 0)[:, ::2]
np.lib.stride_tricks.as_strided(t, (2, t.size // 2), (8, 8), writeable=False) * 1
x = a + b; x, x.T, x[1:], x, (a * 2)[::2], (f + 1).T
"""

WRITES = """
a += b; b[1:] -= b[:-1]; f *= 2; a
a[::2, 1::3] = s; b[::-2] = v; t[1] = a; t[..., -1:] = 0; i[:1] = 2.7
x = np.zeros_like(a); x[1:-1, 1:-1] = a[2:, 1:-1] + a[:-2, 1:-1]; x
x = a[1:]; y = x.T; y *= 2; x[:, ::-1] += v; x.sum(), y
x = a.copy(); y = a + 0; a[...] = 0; x, y
x = v[0]; y = v[:1]; v[0] = 9; x, y * 1
a[:] = a[::-1]; v[:-1] = v[1:]; t[0], t[1] = t[1], t[0]
a.reshape(-1)[::3] = 1; f.reshape(-1)[::3] = 1; f.T.ravel()[1::2] = 2; t.T.ravel()[:] = 0
x = f + 1; x.ravel()[:2] = 0; y = (f + a); y.ravel()[:2] = 0; w = f.T * 2; w.reshape(-1)[:2] = 0;
    x, y, w
x = t[:, :, [0, 0]]; x.reshape(-1)[:] = 0; y = t.T.sum(1); y.reshape(-1)[:] = 0; w = f.astype(int);
    w.ravel()[:] = 0; x, y, w
i += 0.5
i[...] = 2**40
a[...] = u
np.broadcast_to(v, a.shape)[...] = 0
a.diagonal()[...] = 0
z.real = a; z.imag *= 2; z[:1] = 1j
a.fill(s); np.copyto(b, v, where=p); np.putmask(f, p, 3); np.putmask(i, p, [1, 2, 3]);
    np.fill_diagonal(z, 2)
np.fill_diagonal(a, [1, 2]); np.fill_diagonal(b, 5, wrap=True); f.flat[::2] = 1
a.flat = 3; b.flat = [1, 2]; f.flat[::2] = [1, 2, 3]; len(a.flat)
x = a[:, :c][:len(v)]; np.einsum("ii->i", x)[...] += 1
a[p] = 0; b[b > 0] *= 2; f[~p] = f[~p] ** 2 + s; i[i < 0] += 1; z[p] = a[p]
t[:, p] = 1; a[u > 0] = v; b[:, v > 0] -= u[:, None]; t[0, u > 0, :] = b[u > 0]
x = a[p]; a[...] = 0; b[p] = np.where(x > 0, np.sqrt(abs(x)), x.astype(int))
a[p].sum(), a[a > -9].mean(), i[p].prod(), np.count_nonzero(i[p]), a[p].size, len(a[p]),
    t[:, p].sum(1), a[u > 0].sum(0), (a[p] > 0).any()
a[p].max(), np.min(i[p]), a[p].std(), np.nansum(g[p])
np.nanmax(g[p]), np.nanmin(i[p]), np.ptp(a[p]), a[p].argmax(), g[p].argmin(), i[u > 0].argmax()
np.linalg.norm(z[p]), a[p] @ b[p], np.dot(i[p], i[p]), np.average(a[p]),
    a[u > 0].sum(0, keepdims=True), t[:, p].ravel().sum(), np.shape(t[:, p]), np.ndim(a[p])
np.average(a[p], weights=abs(b[p])) if min(a.shape) > 3 else 0
a[p][0], b[p][-1], a[u > 0][0] * 1, np.nonzero(v < 0)[0][-1]
b[p][a[p].argmin()]
a[p][3]
a[p][-4]
x = a[p]; y = x[x > 0]; x[x < 1] = 7; x[x > 9] *= 2; x.sum(), y.sum(), a[u > 0][:, 1:].sum()
x = t[:, p]; x[0] = 1; x[1:, ...] *= 2; y = x[None, -1]; y += 1; t[:, p] = x
a[p] = np.interp(a[p], [0, 1], [2, 3]) + np.polyval([1, 2], a[p]) + np.sinc(np.asarray(a[p]));
    b[p] = np.ones_like(b[p]) * np.searchsorted([0, 1], b[p])
m = u > 0; a[m] /= np.linalg.norm(a[m], axis=1, keepdims=True); b[m] /= u[m][:, None];
    f[m] *= u[m].reshape(-1, 1); t[0, m] = b[m] @ (a.T @ a); u[m] = a[m] @ v
at = np.where(np.isnan(g)); g[at] = np.take(v, at[1]); a[u > 0, k[u > 0]] = 0
ok = abs(i) < len(v); a[ok] = v[i[ok]]; np.add.at(v, i[ok], b[ok]); t[:, :, i[ok]] = 0
a[np.where(p)] = 0; y, x = np.nonzero(i); b[y, x] += f[y, x] * x; t[1, y, 0] = 2; len(y), x.sum()
u[np.flatnonzero(k)] *= 2; np.bincount(i[i > 0], minlength=4), np.nonzero(np.array([0, 3, 1]))
t[np.append(v[:1], [1, 2, 3, 4]) > 0] = 0
a[:, k] = 1; v[k] += 1; b[np.arange(c), k] = u; t[[0, 2], :, :1] *= 2
v[k] = u; t[[1, 1]] = t[:2]
v[k + 1] = 0
np.add.at(v, k, u); np.subtract.at(a, (slice(None), k), 1); np.maximum.at(i, (0, k), 1);
    np.multiply.at(b.T, k, 2); np.add.at(z, (..., k), 1j)
j = v.argmax(); v[j] = 0; row = a[:, j]; row += 1; t[1][:, j][1:] = 5
np.put(v, k, [1, 2]); a.put([0, 99], s, mode="clip"); np.put_along_axis(b, k[:, None], 0, 1)
h += 1; h[::2] = a[::2]; np.add.at(h, (0, k), 1)
"""

LOOKUPS = """
v[k], a[:, k], a[np.arange(c), k], t[[2, 0]], t[..., k[:, None]], t[:, [0], k], t[[0], :, k[:1]],
    t[0, :, k], t[range(2)], v[[]]
t[1, [0], None], t[None, [[0], [1]], ..., [0, 0]], a[np.ix_([0], k)], v[k.astype(np.int8)],
    v[abs(k).astype(np.uint64) // 2]
v[k + 1]
t[[0, 1], [0, 0, 0]]
a.ravel()[np.append(k, 0) * 0], a.ravel()[i.sum() * 0]
a.ravel()[np.append(k, 0) * 0] = 1
v[None][k]
v[None][k] = 1
np.zeros(2)[k]
np.broadcast_to(v, (2, len(v)))[k]
v[v.argmin()], a[u.argmax()] * 1, a[:, np.array(0)], a.flat[1], a.item(0, 0)
np.take(v, k), a.take(k, 1), np.take(a, i, mode="wrap"), np.take(a, i, 0, mode="clip"),
    np.take(a, 0), np.take(a, [0], axis=-1)
np.take_along_axis(a, k[:, None], 1), np.take_along_axis(t, t.argmax(0, keepdims=True), 0),
    np.take_along_axis(a, k, None)
np.bincount(abs(k), minlength=len(v) + 1),
    np.bincount(np.append(abs(k), 0), np.append(u, s), len(v) + 2)
np.bincount(k, minlength=99)
x = np.cumsum(abs(a)); np.searchsorted(x, b * 9), x.searchsorted(x, "right"),
    np.searchsorted(x, g), np.searchsorted([1, 2, 2], i, "right"), x.searchsorted(s)
x = np.cumsum(abs(v)); np.digitize(a, x), np.digitize(a, x[::-1], right=True), np.isin(i, k),
    np.isin(i, [1, 2], invert=True)
x = np.cumsum(abs(v)); np.interp(a, x, v), np.interp(x, x, v),
    np.interp(g, [0, 1], [2, 3], left=-1, right=s), np.interp(s, x, z[0])
np.histogram(a, 4), np.histogram(g, 5, (-1, 1)), np.histogram(a, [0, 0.5, 3], weights=b),
    np.histogram(i, 3, density=True)
np.unravel_index(a.argmax(), a.shape), np.ravel_multi_index((k, k), (3, 4), mode="wrap"),
    np.diag_indices(c)
"""

REDUCTIONS = """
a.sum(), a.sum(0), t.sum((0, 2), keepdims=True), i.sum(-1), p.sum(), z.sum(1), h.sum(0), t.sum(()),
    np.sum([s, 1]), np.sum(a.shape)
i.sum(dtype=np.int8), a.sum(0, np.float32), a.sum(1, where=p, initial=2), np.sum(a, 0, out=v),
    f.sum(1, out=u)
a.prod(), i.prod(0), z.prod(1), np.prod(a, where=p, initial=s)
a.max(), a.min(0), g.max(1), i.min(1, keepdims=True), p.max(0), z.max(), np.amax(t, (0, 1)),
    np.ptp(a, 1)
a.max(0, initial=0), np.min(i, where=p, initial=3)
a.max(where=p)
a.sum(2)
t.sum((0, 0))
a.mean(), i.mean(0), f.mean(1, keepdims=True), z.mean(0), h.mean(), p.mean(), a.mean(1, where=p),
    f.mean(dtype=float), np.mean(a, 0, out=v)
a.var(), i.var(0), a.std(1, ddof=1), z.var(), z.std(0), f.std(), a.var(1, where=p),
    np.var(a, 0, mean=v[None], correction=1)
p.any(), p.all(0), a.any(1, keepdims=True), i.all(where=p), z.any(), np.count_nonzero(i),
    np.count_nonzero(z, 0)
a.argmax(), i.argmin(0), g.argmax(1), g.argmin(), p.argmax(1), f.argmax(),
    t.argmin(1, keepdims=True), z.argmax(0), t.argmax(keepdims=True)
np.nansum(g, 0), np.nanprod(g), np.nanmean(g, 1), np.nanvar(g, 0, ddof=1), np.nanstd(g),
    np.nanmean(i), np.nancumsum(g), np.nancumprod(g, 0)
np.nanmax(g, 0), np.nanmin(g), np.nanmax(i, 1), np.nanmin(g, 1, initial=0, where=p)
np.nanargmax(g), np.nanargmin(g, 1)
np.average(a), np.average(t, 0, abs(t), returned=True), np.average([1, 2], weights=[s, 1]),
    np.average(t, 0, [1, 2, 3], keepdims=True)
[np.linalg.norm(a, order, 1) for order in (None, 0, 1, 2, 3, np.inf)], np.linalg.norm(t),
    np.linalg.norm(z, axis=0, keepdims=True), np.linalg.norm(i)
[np.linalg.norm(a, order) for order in ("fro", 1, -1, np.inf, -np.inf)],
    np.linalg.norm(v, -np.inf), np.linalg.vector_norm(t, ord=1), np.linalg.matrix_norm(t)
a.cumsum(), a.cumsum(0), i.cumsum(1), p.cumsum(), f.cumprod(1), z.cumsum(0), z.cumprod(1),
    np.cumsum(a[::-1], 0, out=b), i.cumsum(dtype=float)
np.cumulative_sum(a, axis=1, include_initial=True), np.cumulative_prod(v),
    np.maximum.accumulate(g, 1)
np.add.reduceat(a, [0, 2, 1], 1), np.maximum.reduceat(v, [1])
np.diff(a), np.diff(i, 2, 0), np.diff(p), np.diff(a, prepend=0, append=u[:, None]),
    np.ediff1d(a, to_begin=1), np.unwrap(a * 4)
np.trapezoid(a), np.trapezoid(a, v), np.trapezoid(a, b, axis=0), np.trapezoid(i, dx=s)
np.gradient(a), np.gradient(f, s, axis=0), np.gradient(i, 2, 3),
    np.gradient(a, np.cumsum(1 + abs(v)), axis=1)
np.gradient(a, edge_order=2), np.gradient(v, np.cumsum(1 + abs(v)), edge_order=2)
np.cov(t.reshape(3, a.size)[:2]), np.cov(u, u * u, bias=True)
np.corrcoef(t.reshape(3, a.size))
"""

PRODUCTS = """
a @ v, u @ a, a @ b.T, v @ v, t @ a.T, t @ t.mT, u @ t, i @ i.T, p @ p.T, z @ z.T, z @ v, h @ h.T,
    f @ v
a @ u
a @ o
np.matmul(a, v, out=u); x = a.T @ b; x @= x; x
np.dot(a, v), a.dot(b.T), np.dot(t, t.mT), np.dot(s, a), np.dot(v, v), np.inner(a, b),
    np.vdot(z, z), np.outer(u, a), np.kron(a, v)
np.tensordot(t, a), np.tensordot(a, b, (0, 0)), np.tensordot(u, v, 0),
    np.tensordot(t, a, ([2, 1], [1, 0])), np.vecdot(z, z), np.vecdot(a, b, axis=0)
np.einsum("ij,kj->ik", a, b), np.einsum("ij,ij", a, b), np.einsum("...j,j", t, v),
    np.einsum("i,j", u, v), np.einsum("ij->", i), np.einsum("ji", a)
np.einsum("i,ij,kj,k->", u, a, b, u), np.einsum("bij,ij,j->bi", t, a, v), np.einsum("ii", a @ b.T),
    np.einsum("ij,kl->il", a, z), np.einsum(a, [0, 1], v, [1], [0])
np.einsum("ij,ij->ij", a, u[:, None]), np.einsum("b...,b...->...", t, t),
    np.einsum("ij,j", i, v, optimize=True), np.einsum(",i", s, v)
np.einsum("ij,i", a, v)
np.einsum("ij->k", a)
np.linalg.multi_dot([u, a, b.T, a]), np.linalg.matrix_power(a @ b.T, 3),
    np.cross(t, t[::-1], axis=0), np.cross(t.T, [1, 0, 2])
[np.convolve(v, u, mode) for mode in ("full", "same", "valid")], np.convolve(k, [1, 2, 1])
[np.correlate(z[0], z[:, 0], mode) for mode in ("full", "same", "valid")]
"""

CASES = [
    line
    for group in (ARITHMETIC, SCALARS, CONSTRUCTORS, VIEWS, WRITES, LOOKUPS, REDUCTIONS, PRODUCTS)
    for line in group.strip().replace("\n    ", " ").splitlines()
]
