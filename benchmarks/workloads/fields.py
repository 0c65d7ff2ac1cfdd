"""Everyday NumPy from physics, finance, images and statistics, on awkward sizes and layouts."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import erf

from .workload import Workload

WORKLOADS = []


def workload(inputs):
    def register(function):
        WORKLOADS.append(
            Workload(function.__name__, lambda _, *a: function(*a), inputs, peers=("numpy",))
        )
        return function

    return register


# ---- Physics


@workload(lambda rng: [rng.normal(size=(1001, 3)), rng.uniform(0.5, 2, 1001)])
def gravity(position, mass, softening=0.05):
    offset = position[np.newaxis, :, :] - position[:, np.newaxis, :]
    inverse_cube = (np.sum(offset**2, axis=-1) + softening**2) ** -1.5
    return np.sum(offset * (mass * inverse_cube)[..., np.newaxis], axis=1)


@workload(lambda rng: [rng.uniform(0, 30, (3, 863)).T])
def lennard_jones(position, box=30.0, cutoff=2.5):
    offset = position[:, None] - position
    offset -= box * np.round(offset / box)
    r = np.linalg.norm(offset, axis=2)
    np.fill_diagonal(r, np.inf)
    energy = 4 * (r**-12 - r**-6)
    energy[r > cutoff] = 0
    return energy.sum() / 2


@workload(lambda rng: [np.asfortranarray(rng.random((131, 127, 97)))])
def heat_step(u, rate=0.1):
    new = u.copy()
    centre = u[1:-1, 1:-1, 1:-1]
    new[1:-1, 1:-1, 1:-1] += rate * (
        (u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] - 2 * centre)
        + (u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1] - 2 * centre)
        + (u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 2 * centre)
    )
    return new


LATTICE_X = np.array([0, 0, 1, 1, 1, 0, -1, -1, -1])
LATTICE_Y = np.array([0, 1, 1, 0, -1, -1, -1, 0, 1])
LATTICE_WEIGHTS = np.array([16, 4, 1, 4, 1, 4, 1, 4, 1]) / 36


@workload(lambda rng: [1 + 0.01 * rng.normal(size=(203, 601, 9))])
def lattice_boltzmann(f, tau=0.6):
    f = f.copy()
    for i, (cx, cy) in enumerate(zip(LATTICE_X, LATTICE_Y, strict=True)):
        f[:, :, i] = np.roll(f[:, :, i], (cy, cx), axis=(0, 1))
    density = np.sum(f, 2, keepdims=True)
    ux = np.sum(f * LATTICE_X, 2, keepdims=True) / density
    uy = np.sum(f * LATTICE_Y, 2, keepdims=True) / density
    along = 3 * (LATTICE_X * ux + LATTICE_Y * uy)
    equilibrium = density * LATTICE_WEIGHTS * (1 + along + along**2 / 2 - 1.5 * (ux**2 + uy**2))
    return f - (f - equilibrium) / tau


@workload(
    lambda rng: [rng.normal(size=s).astype("f4") for s in [(999, 1203), (999, 1202), (998, 1203)]]
)
def maxwell_step(ez, hx, hy, courant=0.5):
    hx -= courant * np.diff(ez, axis=1)
    hy += courant * np.diff(ez, axis=0)
    ez[1:-1, 1:-1] += courant * (np.diff(hy, axis=0)[:, 1:-1] - np.diff(hx, axis=1)[1:-1])


@workload(lambda rng: [rng.uniform(-1, 1, (7, 2)), np.exp(2j * np.pi * rng.random(7))])
def interference(sources, amplitudes, wavelength=0.13):
    x, y = np.meshgrid(np.linspace(-3, 3, 517), np.linspace(2, 5, 301))
    r = np.hypot(x[..., None] - sources[:, 0], y[..., None] - sources[:, 1])
    field = (amplitudes * np.exp(2j * np.pi * r / wavelength) / np.sqrt(r)).sum(-1)
    return np.abs(field) ** 2


# ---- Finance


def prices(rng, days, assets):
    return 100 * np.exp(np.cumsum(rng.normal(0, 0.01, (days, assets)), axis=0))


def normal_cdf(x):
    return 0.5 * (1 + erf(x / np.sqrt(2)))


@workload(lambda rng: [rng.uniform([50, 50, 0.1, 0.1], [150, 150, 3, 0.6], (300_007, 4))])
def black_scholes(book, rate=0.03):
    spot, strike, years, sigma = book.T
    d1 = (np.log(spot / strike) + (rate + 0.5 * sigma**2) * years) / (sigma * np.sqrt(years))
    d2 = d1 - sigma * np.sqrt(years)
    discounted = strike * np.exp(-rate * years)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d2)
    return call, call - spot + discounted


@workload(lambda rng: [prices(rng, 2521, 503)])
def max_drawdown(price):
    drawdown = 1 - price / np.maximum.accumulate(price, axis=0)
    return drawdown.max(axis=0), drawdown.argmax(axis=0)


@workload(lambda rng: [rng.standard_normal((10_001, 253))])
def asian_option(shocks, spot=100.0, strike=105.0, rate=0.03, sigma=0.2, years=1.0):
    paths, steps = shocks.shape
    dt = years / steps
    log_returns = (rate - sigma**2 / 2) * dt + sigma * np.sqrt(dt) * shocks
    average = (spot * np.exp(np.cumsum(log_returns, axis=1))).mean(axis=1)
    payoff = np.exp(-rate * years) * np.maximum(average - strike, 0)
    return payoff.mean(), payoff.std(ddof=1) / np.sqrt(paths)


@workload(lambda rng: [np.asfortranarray(prices(rng, 1259, 101))[::-1]])
def rolling_volatility(price, window=21):
    returns = np.diff(np.log(price), axis=0)
    return sliding_window_view(returns, window, axis=0).std(axis=-1, ddof=1) * np.sqrt(252)


@workload(lambda rng: [*rng.uniform(0.01, 0.08, (2, 20_011)), rng.integers(1, 61, 20_011)])
def bond_risk(coupon, yields, periods):
    t = np.arange(1, 61)
    flows = np.where(t <= periods[:, None], coupon[:, None] / 2, 0.0)
    flows[np.arange(len(periods)), periods - 1] += 1
    present = flows / (1 + yields[:, None] / 2) ** t
    price = present.sum(axis=1)
    duration = (present * t).sum(axis=1) / price / 2
    convexity = (present * t * (t + 1)).sum(axis=1) / (4 * price * (1 + yields / 2) ** 2)
    return price, duration, convexity


# ---- Images


def picture(rng, *shape):
    return rng.integers(0, 256, shape, dtype=np.uint8)


@workload(lambda rng: [picture(rng, 721, 1283, 3)[..., ::-1]])
def rgb_to_hsv(image):
    rgb = image.astype(np.float32) / 255
    r, g, b = rgb[..., 0], rgb[..., 1], rgb[..., 2]
    value = rgb.max(axis=-1)
    chroma = value - rgb.min(axis=-1)
    safe = np.where(chroma == 0, 1, chroma)
    hue = np.select(
        [chroma == 0, value == r, value == g],
        [0, (g - b) / safe % 6, (b - r) / safe + 2],
        (r - g) / safe + 4,
    )
    return np.stack([hue / 6, chroma / np.maximum(value, 1e-6), value], axis=-1)


@workload(lambda rng: [picture(rng, 1200, 2000)[61:1140, 37:1954]])
def sobel(image):
    p = np.pad(image.astype(np.float32), 1, mode="reflect")
    gx = (p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:]) - (p[:-2, :-2] + 2 * p[1:-1, :-2] + p[2:, :-2])
    gy = (p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:]) - (p[:-2, :-2] + 2 * p[:-2, 1:-1] + p[:-2, 2:])
    magnitude = np.hypot(gx, gy)
    return magnitude / magnitude.max(), np.arctan2(gy, gx)


@workload(lambda rng: [rng.random((601, 803, 3))])
def rotate(image, degrees=17.0):
    height, width = image.shape[:2]
    angle = np.deg2rad(degrees)
    rows, columns = np.mgrid[:height, :width]
    dy, dx = rows - height / 2, columns - width / 2
    y = np.clip(np.cos(angle) * dy - np.sin(angle) * dx + height / 2, 0, height - 1)
    x = np.clip(np.sin(angle) * dy + np.cos(angle) * dx + width / 2, 0, width - 1)
    y0, x0 = np.floor(y).astype(int), np.floor(x).astype(int)
    y1, x1 = np.minimum(y0 + 1, height - 1), np.minimum(x0 + 1, width - 1)
    wy, wx = (y - y0)[..., None], (x - x0)[..., None]
    top = image[y0, x0] * (1 - wx) + image[y0, x1] * wx
    bottom = image[y1, x0] * (1 - wx) + image[y1, x1] * wx
    return top * (1 - wy) + bottom * wy


@workload(lambda rng: [(picture(rng, 1531, 2049, 3) // 3 + 40)[:, :, 1]])
def equalise(image):
    counts = np.bincount(image.ravel(), minlength=256)
    cdf = counts.cumsum()
    table = np.round(255 * cdf / cdf[-1]).astype(np.uint8)
    return table[image]


@workload(lambda rng: [picture(rng, 767, 1023, 4), picture(rng, 3, 767, 1023).transpose(1, 2, 0)])
def alpha_blend(overlay, background):
    alpha = overlay[..., 3:].astype(np.uint16)
    blended = overlay[..., :3] * alpha + background * (255 - alpha)
    return ((blended + 127) // 255).astype(np.uint8)


# ---- Statistics


def table_with_gaps(rng):
    table = np.asfortranarray(rng.normal(5, 2, (50_021, 37)))
    table[rng.random(table.shape) < 0.05] = np.nan
    return [table]


@workload(table_with_gaps)
def z_scores(table):
    z = (table - np.nanmean(table, axis=0)) / np.nanstd(table, axis=0)
    z[np.isnan(z)] = 0
    return np.clip(z, -3, 3)


@workload(lambda rng: [rng.normal(size=10_006)[::2], np.linspace(-4, 4, 513)])
def kernel_density(samples, grid):
    bandwidth = 1.06 * samples.std() * len(samples) ** (-1 / 5)
    u = (grid[:, None] - samples) / bandwidth
    return np.exp(-0.5 * u**2).mean(axis=1) / (bandwidth * np.sqrt(2 * np.pi))


@workload(lambda rng: [rng.normal(size=(30_011, 5)), rng.normal(size=(13, 5))])
def k_means_step(points, centres):
    distances = np.linalg.norm(points[:, None, :] - centres[None, :, :], axis=2)
    labels = np.argmin(distances, axis=1)
    totals = np.zeros_like(centres)
    np.add.at(totals, labels, points)
    counts = np.bincount(labels, minlength=len(centres))
    return totals / np.maximum(counts, 1)[:, None], labels


@workload(lambda rng: [rng.gamma(2, size=(365, 73, 144)).astype("f4")[:, 1:-1]])
def moments(x):
    deviation = x - x.mean(axis=0)
    variance = np.mean(deviation**2, axis=0)
    skewness = np.mean(deviation**3, axis=0) / variance**1.5
    kurtosis = np.mean(deviation**4, axis=0) / variance**2 - 3
    return variance, skewness, kurtosis
