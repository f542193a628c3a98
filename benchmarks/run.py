"""Run every benchmark, or the named ones, and print a Markdown table for each."""

import argparse
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Row


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def line(row: Row) -> str:
    peer = "" if row.peer is None else f"{figure(row.peer)} ({row.peer_name})"
    ratio = "" if row.ratio is None else f"{figure(row.ratio)}x"
    return f"| {row.work} | {figure(row.ours)} {row.unit} | {peer} | {ratio} | {row.target} |"


def main() -> None:
    files = sorted(Path(__file__).parent.glob("*.py"))
    topics = [file.stem for file in files if "\ndef run(quick" in file.read_text()]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(topics))
    parser.add_argument("--quick", action="store_true", help="smaller inputs")
    options = parser.parse_args()
    if unknown := set(options.topics) - set(topics):
        parser.error(f"unknown topic: {', '.join(unknown)}")
    for topic in options.topics or topics:
        print(f"\n## {topic}\n\n| work | Custos | peer | ratio | target |\n|---|---|---|---|---|", flush=True)
        for row in import_module(f"benchmarks.{topic}").run(options.quick):
            print(line(row), flush=True)


if __name__ == "__main__":
    main()
