"""`python -m custos` is the `custos` command."""

import runpy

runpy.run_module("custos_site.cli", run_name="__main__")
