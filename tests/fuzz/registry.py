"""A target takes bytes, and raises only when the product is wrong."""

from importlib import import_module

_TARGETS = {}


def target(*seeds):
    def register(function):
        function.seeds = [seed.encode() if isinstance(seed, str) else seed for seed in seeds]
        _TARGETS[function.__name__] = function
        return function

    return register


def targets():
    for module in ("requests", "policies", "evidence"):
        import_module(f"tests.fuzz.{module}")
    return _TARGETS
