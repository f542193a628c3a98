from ledger import sealing
from ledger.platform.sweeps import sweep


@sweep(every=0.25)
def seal() -> None:
    sealing.drain()
