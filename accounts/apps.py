from typing import Any

from django.apps import AppConfig
from django.db import connections
from django.db.models.signals import post_migrate


class AccountsConfig(AppConfig):
    name = "accounts"

    def ready(self) -> None:
        from accounts.signin import receivers  # noqa: F401

        post_migrate.connect(self.make_switch, sender=self)

    def make_switch(self, using: str, **_: Any) -> None:
        switch: Any = self.get_model("Switch")
        if switch._meta.db_table in connections[using].introspection.table_names():
            switch.objects.using(using).get_or_create(pk=1)
