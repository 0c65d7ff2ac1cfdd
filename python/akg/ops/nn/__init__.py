"""Operators for neural networks."""
