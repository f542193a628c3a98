from django.apps import AppConfig


class LedgerConfig(AppConfig):
    name = "ledger"

    def ready(self) -> None:
        from custos_base.commands import preparing
        from ledger.bootstrap import prepare_ledger

        preparing.connect(prepare_ledger)
