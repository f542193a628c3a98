"""python -m tests.fuzz [--seconds N] [--keep FOLDER] [TARGET…]: run each target under atheris, in turn."""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fuzz.mutations import change_json, mend_tar
from tests.fuzz.registry import targets


def fuzz(name, folder, seconds):
    import atheris
    import django

    with atheris.instrument_imports(include=["custos", "decisions"]):
        os.environ["DJANGO_SETTINGS_MODULE"] = "custos_site.settings"
        django.setup()
        run = targets()[name]
        corpus = folder / name
        corpus.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(run.seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
            run(seed)  # Modules that load on first use are instrumented too.

    def mutate(data, most, seed):
        dice = random.Random(seed)
        changed = dice.random() < 0.6 and change_json(
            data, dice, lambda text: atheris.Mutate(text, len(text) + 16)
        )
        return (changed or mend_tar(atheris.Mutate(data, most)))[:most]

    longest = max(2048, 2 * max(map(len, run.seeds)))
    flags = [f"-max_total_time={seconds}", f"-max_len={longest}", "-timeout=20", "-print_final_stats=1"]
    words = [sys.argv[0], *flags, f"-artifact_prefix={folder}/{name}-", str(corpus)]
    atheris.Setup(words, run, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
    parser.add_argument("names", nargs="*", metavar="TARGET")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--keep", type=Path, help="a folder for the corpus and for inputs that fail")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        return fuzz(options.names[0], options.keep, options.seconds)
    if unknown := set(options.names) - set(targets()):
        parser.error(f"no target {', '.join(unknown)}; choose from {', '.join(targets())}")
    folder, failed = options.keep or Path(tempfile.mkdtemp(prefix="custos-fuzz-")), False
    env = os.environ | {"CUSTOS_HOME": str(folder / "home"), "DATABASE_URL": "", "REDIS_URL": ""}
    os.nice(10)
    for name in options.names or targets():
        # libFuzzer ends its process, so each target has one of its own.
        words = [name, "--here", "--seconds", str(options.seconds), "--keep", folder]
        done = subprocess.run([sys.executable, "-m", "tests.fuzz", *words], env=env, capture_output=True)
        said = (done.stderr + done.stdout).decode(errors="replace")
        runs = re.search(r"number_of_executed_units: (\d+)", said)
        print(
            f"{name}: {int(runs[1]) if runs else 0:,} inputs, {'FAILED' if done.returncode else 'ok'}",
            flush=True,
        )
        if done.returncode:
            failed = True
            print(*re.findall(r"Test unit written to .*", said), said[-2500:], sep="\n", flush=True)
    return int(failed)


sys.exit(main())
