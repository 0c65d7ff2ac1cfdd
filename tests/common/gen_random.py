import numpy as np

_generator = np.random.default_rng(0)


def random_gaussian(size, miu=0, sigma=8, epsilon=0, seed=None):
    """float64 numbers from a normal distribution, plus `epsilon`."""
    generator = _generator if seed is None else np.random.default_rng(seed)
    return generator.normal(miu, sigma, size) + epsilon
