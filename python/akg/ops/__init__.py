"""The operator library. Each operator is a module with a function."""
