from celery.signals import worker_shutdown

from approvals.notifications import outbox
from approvals.notifications.sender import Sender
from approvals.notifications.slack.connection import Holder
from custos_base.sweeps import sweep

_sender, _slack = Sender(), Holder()
worker_shutdown.connect(_slack.release)


@sweep(every=1)
def send_notifications() -> None:
    _sender.send_due()


@sweep(every=1)
def keep_slack_connected() -> None:
    _slack.keep()


@sweep(every=600)
def prune_delivery_log() -> None:
    outbox.prune()
