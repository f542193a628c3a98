from django.apps import AppConfig


class ApprovalsConfig(AppConfig):
    name = "approvals"

    def ready(self) -> None:
        from approvals.checks import unreachable_quorums
        from policies.checks import publish_warnings

        publish_warnings.connect(unreachable_quorums)
