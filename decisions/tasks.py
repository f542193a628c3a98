import time

from custos.call import RATE_WINDOW_SECONDS
from custos_base.db import write
from custos_base.sweeps import sweep
from decisions.models import RateHit


@sweep(every=10)
def forget_old_hits() -> None:
    # After the clock is set back, hits that lie ahead would count against their agent until it caught up.
    if (ahead := RateHit.objects.filter(at__gt=time.time() + 1)).exists():
        with write():
            ahead.update(at=time.time())
    old = RateHit.objects.filter(at__lt=time.time() - 2 * RATE_WINDOW_SECONDS)
    if old.exists():
        with write():
            old.delete()
