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


def middle(same: tuple[Row, ...]) -> Row:
    """Of one row's runs, the one with the middle ratio, or the middle figure if it has no peer."""
    return sorted(same, key=lambda row: row.ratio or row.ours)[len(same) // 2]


def main() -> None:
    files = sorted(Path(__file__).parent.glob("*.py"))
    topics = [file.stem for file in files if "\ndef run(quick" in file.read_text()]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(topics))
    parser.add_argument("--quick", action="store_true", help="smaller inputs")
    parser.add_argument("--runs", type=int, default=1, help="repeat, and print each row's middle run")
    options = parser.parse_args()
    if unknown := set(options.topics) - set(topics):
        parser.error(f"unknown topic: {', '.join(unknown)}")
    for topic in options.topics or topics:
        print(f"\n## {topic}\n\n| work | Custos | peer | ratio | target |\n|---|---|---|---|---|", flush=True)
        runs = [list(import_module(f"benchmarks.{topic}").run(options.quick)) for _ in range(options.runs)]
        for same in zip(*runs, strict=True):
            print(line(middle(same)), flush=True)


if __name__ == "__main__":
    main()
