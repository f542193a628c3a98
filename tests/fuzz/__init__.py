"""Fuzz targets for the parsers that Custos has of its own. See docs/faults.md."""
