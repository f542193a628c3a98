import time

from custos.call import RATE_WINDOW_SECONDS
from decisions.models import RateHit
from ledger.platform.db import write
from ledger.platform.sweeps import sweep


@sweep(every=10)
def forget_old_hits() -> None:
    old = RateHit.objects.filter(at__lt=time.time() - 2 * RATE_WINDOW_SECONDS)
    if old.exists():
        with write():
            old.delete()
