"""`custos uninstall` removes the hook from the settings of the coding agents on this machine."""

import os

from custos.cli.install import confirm, host_parser
from custos.home import client_home
from custos.hooks.hosts import HOSTS
from custos.hooks.install import SettingsChange
from custos.mcp.gateway.install import move_back, moved_files
from custos.stored_login import KEY_FILE


def main(argv: list[str]) -> int:
    given = host_parser("uninstall", "Undo `custos install`. The policy and the ledger stay.").parse_args(
        argv
    )
    home = client_home(os.environ)
    plan = SettingsChange(home)
    everything = not (given.hosts or given.mcp)
    for host in HOSTS.values() if everything else given.hosts:
        plan.set_hook(host, None)
    for file in moved_files() if everything else given.mcp:
        move_back(plan, file)
    if not confirm(plan, given):
        return 0 if given.dry_run else 1
    if plan.changes:
        plan.apply()
        print(f"The settings are restored. The policy and the ledger stay in {home}.")
    if everything:
        (home / KEY_FILE).unlink(missing_ok=True)
        for socket in home.glob("helpers/*.sock"):  # A helper ends when its socket is gone.
            socket.unlink(missing_ok=True)
    return 0
