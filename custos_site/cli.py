"""The commands that act on a server's installation. They run as Django's management commands."""

import os
import sys
from importlib import import_module

from custos.home import has_server_state, home_path

# In the wrong folder these must fail, not report on a new and empty installation.
READERS = {"export", "verify", "coverage", "bundle", "receipt", "report", "rotate_key"}
# These start Django themselves, once they know that doing so will not set an installation up.
OPERATING = {"backup", "restore", "doctor"}


def use_throwaway_home() -> None:
    """Keep the demo away from any real installation that the environment names."""
    import atexit
    import shutil
    import tempfile

    for name in [name for name in os.environ if name.startswith("CUSTOS_")]:
        del os.environ[name]
    home = tempfile.mkdtemp(prefix="custos-demo-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    os.environ.update(CUSTOS_HOME=home, CUSTOS_THROWAWAY=home, DATABASE_URL="", REDIS_URL="")


def manage(argv: list[str]) -> int:
    """Run a Django management command."""
    if argv[1:2] and argv[1] in OPERATING:
        return import_module("custos_site.operations.commands").run(argv[1], argv[2:])
    if argv[1:2] and argv[1] in READERS and not has_server_state() and not {"-h", "--help"} & set(argv):
        print(f"custos: no installation in {home_path()}; change folder or set CUSTOS_HOME", file=sys.stderr)
        return 2
    if argv[1:2] == ["demo"]:
        use_throwaway_home()
    os.environ["DJANGO_SETTINGS_MODULE"] = "custos_site.settings"
    from django.core.management import execute_from_command_line

    execute_from_command_line(argv)
    return 0
