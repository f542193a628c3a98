"""The worker's part: long simulations, and the input log's retention."""

from custos_base.sweeps import sweep
from policies import inputs, simulations


@sweep(every=1)
def simulate() -> None:
    while simulations.run_next():
        pass


@sweep(every=10)
def erase() -> None:
    inputs.erase_expired()
    simulations.forget_old()
