"""The worker's share of the agent API: deleting counts that no limit's window holds any more, and pruning."""

import time

from custos_base.db import write
from custos_base.sweeps import sweep
from decisions import pruning
from decisions.models import Count
from policies import counters

#: Rows to a transaction. Agents' calls wait for it on SQLite.
BATCH = 2000


@sweep(every=10)
def remove_expired_counts() -> None:
    while Count.objects.filter(expires_at__lt=time.time()).exists():
        with write():
            if counters.now().remove_expired(BATCH) < BATCH:
                return


@sweep(every=300)
def prune() -> None:
    pruning.prune()
