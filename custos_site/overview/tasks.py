from custos_base.sweeps import sweep
from custos_site.overview import summaries
from custos_site.overview.periods import PERIODS


@sweep(every=10)
def summarise_busy_periods() -> None:
    for period in PERIODS.values():
        summaries.renew(period)
