"""Operators for runners. Each gives one of `opsmith.ops` the shapes that AKG expects."""
