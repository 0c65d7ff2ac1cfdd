"""Show or clear the disk cache of compiled kernels.

OPSMITH_CACHE_DIR moves it, and OPSMITH_CACHE_MB sets its limit. Clearing it leaves the tuning
records, which take far longer to make again.
"""

from __future__ import annotations

import argparse
import glob
import os

from .. import _core
from .inputs import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", nargs="?", default="show", choices=("show", "clear"), help="(default: show)"
    )
    parser.add_argument("--clear", action="store_true", help="the same as 'clear'")


def execute(options: argparse.Namespace) -> int:
    cache = _core.DiskCache()
    if options.clear or options.action == "clear":
        cache.clear()
        if cache.usage()[1]:
            raise UsageError(f"{cache.folder} could not be emptied: check its permissions")
    entries, size = cache.usage()
    limit = f"of at most {cache.limit >> 20} MiB" if cache.limit else "and the cache is off"
    records = _core.records_folder()
    print(f"kernels: {entries} in {cache.folder}, {size / 2**20:.1f} MiB {limit}")
    if cache.limit and os.path.exists(cache.folder) and not cache.is_usable:
        print("  It is ignored, as another user owns it or can write it. Remove it, or chmod 700.")
    print(f"tuning records: {len(glob.glob('*.jsonl', root_dir=records))} in {records}")
    return 0
