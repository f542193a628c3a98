"""Each message is sent on a thread of its own, which holds no lock, connection or Celery thread."""

import threading
import time
from collections.abc import Callable

from approvals.notifications import outbox, transports
from approvals.notifications.models import Delivery

#: How long a round waits for what it began. Slower messages are logged by a later round.
PATIENCE_SECONDS = 0.5


class Errand(threading.Thread):
    outcome: outbox.Outcome

    def __init__(self, delivery: Delivery, send: Callable[[], outbox.Outcome]) -> None:
        super().__init__(name="custos-notification", daemon=True)
        self.delivery, self.send = delivery, send

    def run(self) -> None:
        try:
            self.outcome = self.send()
        except Exception as error:
            self.outcome = transports.failure(error)


class Courier:
    """One worker's messages under way. If it dies they are sent again, once their leases have run out."""

    def __init__(self) -> None:
        self.errands: list[Errand] = []

    def make_round(self) -> None:
        self._log_finished()
        begun = [errand for pk in outbox.with_work() if (errand := self._begin(pk))]
        deadline = time.monotonic() + PATIENCE_SECONDS
        for errand in begun:
            errand.join(max(0.0, deadline - time.monotonic()))
        self._log_finished()

    def _begin(self, destination_id: int) -> Errand | None:
        if (delivery := outbox.claim(destination_id)) is None:
            return None
        try:
            errand = Errand(delivery, transports.prepare(delivery))
            errand.start()
        except Exception as error:  # One destination's trouble must not stop the others.
            outbox.finish(delivery, transports.failure(error))
            return None
        self.errands.append(errand)
        return errand

    def _log_finished(self) -> None:
        for errand in list(self.errands):
            if errand.is_alive():
                outbox.renew(errand.delivery)
            else:
                outbox.finish(errand.delivery, errand.outcome)
                self.errands.remove(errand)
