"""The seeds of a random test: OPSMITH_FUZZ_COUNT of them, from OPSMITH_FUZZ_SEED."""

import os


def seeds(usual_count):
    first = int(os.environ.get("OPSMITH_FUZZ_SEED", "0"))
    return range(first, first + int(os.environ.get("OPSMITH_FUZZ_COUNT", usual_count)))
