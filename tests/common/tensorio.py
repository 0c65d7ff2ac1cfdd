import numpy as np


def compare_tensor(acu_output, exp_output, rtol=1e-5, atol=1e-8, equal_nan=False):
    return np.allclose(acu_output, exp_output, rtol, atol, equal_nan)
