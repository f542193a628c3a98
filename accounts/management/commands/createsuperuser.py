from typing import Any

from django.contrib.auth.management.commands import createsuperuser

from custos_base.commands import ServerCommand


class Command(ServerCommand, createsuperuser.Command):
    """Django's command, on an installation that is set up first if need be."""

    help = "Add a user with all three roles."
    requires_migrations_checks = False

    def run(self, **options: Any) -> None:
        createsuperuser.Command.handle(self, **options)
