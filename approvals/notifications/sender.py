"""Each message is sent on a thread of its own, which holds no lock, connection or Celery thread."""

import threading
import time
from collections.abc import Callable

from approvals.notifications import outbox, transports
from approvals.notifications.models import Delivery

#: How long a round waits for what it began. Slower messages are logged by a later round.
WAIT_SECONDS = 0.5


class SendingThread(threading.Thread):
    outcome: outbox.Attempt

    def __init__(self, delivery: Delivery, send: Callable[[], outbox.Attempt]) -> None:
        super().__init__(name="custos-notification", daemon=True)
        self.delivery, self.send = delivery, send

    def run(self) -> None:
        try:
            self.outcome = self.send()
        except Exception as error:
            self.outcome = transports.failure(error)


class Sender:
    """One worker's messages under way. If it dies they are sent again, once their leases have run out."""

    def __init__(self) -> None:
        self.threads: list[SendingThread] = []

    def send_due(self) -> None:
        self._log_finished()
        begun = [thread for pk in outbox.with_work() if (thread := self._begin(pk))]
        deadline = time.monotonic() + WAIT_SECONDS
        for thread in begun:
            thread.join(max(0.0, deadline - time.monotonic()))
        self._log_finished()

    def _begin(self, destination_id: int) -> SendingThread | None:
        if (delivery := outbox.claim(destination_id)) is None:
            return None
        try:
            thread = SendingThread(delivery, transports.prepare(delivery))
            thread.start()
        except Exception as error:  # One destination's trouble must not stop the others.
            outbox.finish(delivery, transports.failure(error))
            return None
        self.threads.append(thread)
        return thread

    def _log_finished(self) -> None:
        for thread in list(self.threads):
            if thread.is_alive():
                outbox.renew(thread.delivery)
            else:
                outbox.finish(thread.delivery, thread.outcome)
                self.threads.remove(thread)
