"""python -m tests.fuzz [--seconds N] [--keep FOLDER] [TARGET…]: run each target under atheris, in turn."""

import argparse
import multiprocessing
import os
import random
import re
import sys
import tempfile
from pathlib import Path

import atheris
import django

from tests.fuzz.mutations import change_json, mend_tar
from tests.fuzz.registry import targets


def instrumented_targets(home):
    os.environ.update(
        CUSTOS_HOME=str(home), DATABASE_URL="", REDIS_URL="", DJANGO_SETTINGS_MODULE="custos_site.settings"
    )
    with atheris.instrument_imports(include=["custos", "decisions"]):
        django.setup()
        for run in targets().values():
            run(run.seeds[0])  # Modules that load on first use are instrumented too.
    return targets()


def mutate(data, most, seed):
    dice = random.Random(seed)
    changed = dice.random() < 0.6 and change_json(
        data, dice, lambda text: atheris.Mutate(text, len(text) + 16)
    )
    return (changed or mend_tar(atheris.Mutate(data, most)))[:most]


def fuzz(target, corpus, seconds):
    def run(data):
        try:
            target(data)
        except Exception:  # A forked child ends before libFuzzer could save it.
            corpus.with_suffix(".failed").write_bytes(data)
            raise

    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    with open(corpus.with_suffix(".log"), "wb") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    longest = max(2048, 2 * max(map(len, target.seeds)))
    flags = [f"-max_total_time={seconds}", f"-max_len={longest}", "-timeout=20", "-print_final_stats=1"]
    atheris.Setup(
        [sys.argv[0], *flags, f"-artifact_prefix={corpus}-", str(corpus)], run, custom_mutator=mutate
    )
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
    parser.add_argument("names", nargs="*", metavar="TARGET")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--keep", type=Path, help="a folder for the corpus, logs and inputs that fail")
    options = parser.parse_args()
    folder, failed = options.keep or Path(tempfile.mkdtemp(prefix="custos-fuzz-")), False
    known = instrumented_targets(folder / "home")
    if unknown := set(options.names) - set(known):
        parser.error(f"no target {', '.join(unknown)}; choose from {', '.join(known)}")
    os.nice(5)
    for name in options.names or known:
        # libFuzzer ends its process, so each target has one of its own.
        work = (known[name], folder / name, options.seconds)
        child = multiprocessing.get_context("fork").Process(target=fuzz, args=work)
        child.start()
        child.join()
        said = (folder / f"{name}.log").read_text(errors="replace")
        runs = re.search(r"number_of_executed_units: (\d+)", said)
        verdict = f"FAILED, see {folder / name}.log" if child.exitcode else "ok"
        print(f"{name}: {int(runs[1]) if runs else 0:,} inputs, {verdict}", flush=True)
        failed |= bool(child.exitcode)
    return int(failed)


sys.exit(main())
