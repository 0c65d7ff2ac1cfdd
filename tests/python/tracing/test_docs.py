import re
import runpy
from pathlib import Path

import numpy as np

TOOL = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "numpy_docs.py"))


def listed(text):
    """The names that this version of NumPy can be expected to know."""
    newer = {"matvec", "vecmat"} - set(dir(np))
    return [word for word in re.split(r"\s+", text) if word.strip("`") not in newer]


def test_the_lists_of_functions_are_current():
    assert listed(TOOL["PAGE"].read_text()) == listed(TOOL["current_page"]()), (
        "run tools/numpy_docs.py"
    )
