from django.apps import AppConfig


class LedgerConfig(AppConfig):
    name = "ledger"

    def ready(self) -> None:
        from custos_base import secret
        from custos_base.commands import preparing
        from ledger import secret_key
        from ledger.bootstrap import prepare_ledger

        secret.read_with(secret_key.named)
        preparing.connect(prepare_ledger)
