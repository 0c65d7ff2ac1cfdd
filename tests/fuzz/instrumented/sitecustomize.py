"""On PYTHONPATH, this has every Python process take opsmith's module from build-address."""

import sys
from importlib.util import spec_from_file_location
from pathlib import Path


class Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name != "opsmith._core":
            return None
        (file,) = (Path(__file__).parents[3] / "build-address").glob("_core.*.so")
        return spec_from_file_location(name, file)


sys.meta_path.insert(0, Finder)
