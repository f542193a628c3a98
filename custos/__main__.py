"""`python -m custos` is the `custos` command."""

import sys

from custos.cli.main import main

sys.exit(main())
