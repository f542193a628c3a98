from django.apps import AppConfig
from django.conf import settings
from django.db.models.signals import post_save


class NotificationsConfig(AppConfig):
    name = "approvals.notifications"

    def ready(self) -> None:
        from approvals.notifications.outbox import note
        from approvals.notifications.slack.actions import unlink_if_deactivated
        from approvals.signals import needs_attention

        needs_attention.connect(note)
        post_save.connect(unlink_if_deactivated, sender=settings.AUTH_USER_MODEL)
