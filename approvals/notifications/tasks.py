from approvals.notifications import outbox
from approvals.notifications.sender import Sender
from custos_base.sweeps import sweep

_sender = Sender()


@sweep(every=1)
def send_notifications() -> None:
    _sender.send_due()


@sweep(every=600)
def prune_delivery_log() -> None:
    outbox.prune()
