"""Writes files so that no failure leaves one half done."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write, which then takes the place and the mode of `path` at one stroke."""
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".opsmith-{secrets.token_hex(8)}")
    try:
        if path.exists() and not path.is_file():  # Renaming would destroy a device or a pipe.
            code = errno.EISDIR if path.is_dir() else errno.EINVAL
            raise OSError(code, "Not an ordinary file")
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as fault:
        raise OSError(fault.errno, fault.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
