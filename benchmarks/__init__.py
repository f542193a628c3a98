"""Custos beside its peers. Run `python -m benchmarks.run`."""
