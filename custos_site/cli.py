"""The commands that act on a server's installation. They run as Django's management commands."""

import atexit
import os
import shutil
import sys
import tempfile
from importlib import import_module

from custos.home import has_server_state
from custos_base import key_services
from custos_site.operations import installation, variables

#: These set an installation up where there is none.
STARTING = {"serve", "worker"}
#: These start Django themselves, once they know that doing so will not set an installation up.
OPERATING = {"backup", "restore", "doctor"}
#: These, and every `add`, may set one up in a home that CUSTOS_HOME names.
ADDING = {"apply", "migrate", "policy publish"}
#: These, and every `list`, change nothing.
READING = {"export", "verify", "coverage", "bundle", "receipt", "report", "tail", "policy replay"}
#: Django's own, which need settings but no installation.
CODE_ONLY = {"check", "makemigrations", "help", "version", ""}


def use_throwaway_home() -> None:
    """Keep the demo away from any real installation that the environment names."""
    for name in [name for name in os.environ if name.startswith("CUSTOS_")]:
        del os.environ[name]
    home = _temporary_home("custos-demo-")
    os.environ.update(CUSTOS_THROWAWAY=home, DATABASE_URL="", REDIS_URL="")


def _temporary_home(prefix: str) -> str:
    home = os.environ["CUSTOS_HOME"] = tempfile.mkdtemp(prefix=prefix)
    os.environ.pop(key_services.VAULT_KEY, None)
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    return home


def manage(argv: list[str]) -> int:
    """Run a Django management command, unless it would act on an installation that is not there."""
    command, verb, *_ = [*(word for word in argv[1:] if not word.startswith("-")), "", ""]
    if command not in ("doctor", "demo"):  # The doctor reports them itself, and the demo reads none.
        for warning in variables.unknown():
            print(f"custos: {warning}", file=sys.stderr)
    if command in OPERATING:
        return import_module("custos_site.operations.commands").run(command, argv[2:])
    names, may_change = {command, f"{command} {verb}"}, False
    if command == "demo":
        use_throwaway_home()
    elif command in CODE_ONLY or {"-h", "--help"} & set(argv):
        if not has_server_state():
            _temporary_home("custos-")
    elif command not in STARTING:
        installation.require(may_create=verb == "add" or bool(names & ADDING))
        may_change = not (verb == "list" or names & READING or "--dry-run" in argv)
    os.environ["DJANGO_SETTINGS_MODULE"] = "custos_site.settings"
    from django.core.management import execute_from_command_line

    execute_from_command_line(argv)
    if may_change:
        installation.announce()
    return 0
