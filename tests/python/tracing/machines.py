"""Runs a test with code for this CPU and, if it has wider vectors, with code for AVX2 too."""

from functools import partial

import pytest
from numpy._core._multiarray_umath import __cpu_features__ as features

import opsmith as om
from opsmith._testing import for_machine

MAKERS = {"host": om.kernel}
if features.get("AVX512F"):
    MAKERS["avx2"] = partial(for_machine, machine="x86-64-v3")

on_each_machine = pytest.mark.parametrize("make_kernel", MAKERS.values(), ids=MAKERS)
