"""opsmith's benchmarks. Run each as a module, such as `python -m benchmarks.speed --help`."""
