"""python -m tests.faults --profile embedded|cluster --faults N --seed S"""

import argparse
import logging
import os
import signal
import statistics
import sys
import traceback
from collections import defaultdict

from tests.faults.faults import FAULTS
from tests.faults.race import UNFIT, race
from tests.faults.trial import plan, trial


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description="Inject faults under load.")
    parser.add_argument("--profile", choices=FAULTS, default="embedded")
    parser.add_argument("--faults", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=FAULTS["cluster"], default=(), metavar="KIND")
    parser.add_argument("--from", dest="commit", help="begin on this commit, and upgrade as the first fault")
    parser.add_argument("--race", action="store_true", help="have 64 callers race for one limit instead")
    parser.add_argument("--log", help="keep the servers' log in this file")
    parser.add_argument("--no-mount", action="store_true", help="fill the disk by a file-size limit")
    options = parser.parse_args()
    if unfit := set(options.only) - set(FAULTS[options.profile]):
        parser.error(f"only the cluster profile has {', '.join(sorted(unfit))}")
    if options.race and options.commit:
        parser.error("--race does not go with --from")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the installation is taken down.

    logging.getLogger("custos").setLevel(logging.ERROR)  # The impatient caller warns of each late outcome.
    if options.race:
        kinds = [kind for kind in options.only or FAULTS[options.profile] if kind not in UNFIT]
        with trial(options.profile, log=options.log, mount=not options.no_mount) as running:
            report = race(running.site, plan(options.profile, options.faults, options.seed, kinds))
        print(report, *report.findings, sep="\n    ")
        return 1 if report.findings else 0
    reports, faults = [], [("upgrade", options.seed)] * bool(options.commit)
    faults += plan(options.profile, options.faults - len(faults), options.seed, options.only)
    with trial(
        options.profile, log=options.log, mount=not options.no_mount, commit=options.commit
    ) as running:
        for number, (kind, seed) in enumerate(faults, 1):
            reports.append(report := running.inject(kind, seed))
            line = f"{number:3} {kind} ({report.detail}): {report.calls} calls"
            print(
                f"{line}, recovered in {report.recovery_seconds:.1f} s",
                *report.findings,
                sep="\n    ",
                flush=True,
            )
        audit = running.audit()
        summarise(reports, running)
    print(f"Audit of the whole ledger: {len(audit)} findings", *audit, sep="\n    ")
    return 1 if audit or any(report.findings for report in reports) else 0


def summarise(reports, running):
    kinds = defaultdict(list)
    for report in reports:
        kinds[report.fault].append(report)
    print("\n| fault | injected | calls | findings | recovery, median | longest |\n|---|--:|--:|--:|--:|--:|")
    for kind, some in [*sorted(kinds.items()), ("all", reports)]:
        seconds = [report.recovery_seconds for report in some]
        calls, findings = sum(each.calls for each in some), sum(len(each.findings) for each in some)
        print(
            f"| {kind} | {len(some)} | {calls} | {findings} "
            f"| {statistics.median(seconds):.1f} s | {max(seconds):.1f} s |"
        )
    history = running.history
    attempts = history.attempts
    [(kept,)] = running.site.rows("SELECT COUNT(*) FROM decisions_call")
    print(
        f"\n{sum(len(each.runs) for each in attempts)} tools ran; "
        f"{sum(each.decision == 'needs_approval' for each in attempts)} calls were held; "
        f"{sum(bool(each.counted) for each in history.ballots)} votes counted; "
        f"{sum(bool(each.error) and not each.patient for each in attempts)} impatient callers gave up; "
        f"{sum(map(history.touched_by_restore, attempts))} calls overlapped a restore; "
        f"{kept} calls were not yet pruned; "
        f"{len(running.chain.lines)} records; {len(history.checkpoints)} checkpoints witnessed.\n"
    )
    print(running.verdict)


try:
    sys.exit(main())
except (Exception, KeyboardInterrupt):
    traceback.print_exc()
    os._exit(1)  # The installation is down, and its patient callers would go on trying for minutes.
