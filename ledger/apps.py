from django.apps import AppConfig


class LedgerConfig(AppConfig):
    name = "ledger"

    def ready(self) -> None:
        from ledger.founding import found_or_check
        from ledger.platform.commands import preparing

        preparing.connect(found_or_check)
