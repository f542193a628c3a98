#!/usr/bin/env python
"""Django's command line for a checkout of Custos."""

import sys

from custos.cli.main import exit_status
from custos_site.cli import manage

if __name__ == "__main__":
    sys.exit(exit_status(lambda: manage(sys.argv)))
