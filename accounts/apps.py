from typing import Any

from django.apps import AppConfig
from django.db import connections
from django.db.models.signals import post_migrate


class AccountsConfig(AppConfig):
    name = "accounts"

    def ready(self) -> None:
        from accounts.signin import receivers  # noqa: F401

        post_migrate.connect(self.make_state_row, sender=self)

    def make_state_row(self, using: str, **_: Any) -> None:
        state: Any = self.get_model("InstallationState")
        if state._meta.db_table in connections[using].introspection.table_names():
            state.objects.using(using).get_or_create(pk=1)
