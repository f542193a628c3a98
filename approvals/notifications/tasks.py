from approvals.notifications import outbox
from approvals.notifications.courier import Courier
from custos_base.sweeps import sweep

_courier = Courier()


@sweep(every=1)
def send_notifications() -> None:
    _courier.make_round()


@sweep(every=600)
def prune_delivery_log() -> None:
    outbox.prune()
