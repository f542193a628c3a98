from django.apps import AppConfig


class NotificationsConfig(AppConfig):
    name = "approvals.notifications"

    def ready(self) -> None:
        from approvals.notifications.outbox import note
        from approvals.signals import needs_attention

        needs_attention.connect(note)
