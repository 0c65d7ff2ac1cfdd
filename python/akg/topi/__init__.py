"""Operators on whole tensors."""

from . import util

__all__ = ["util"]
