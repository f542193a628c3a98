"""The starter policies that ship with Custos."""

from pathlib import Path


def starters() -> dict[str, str]:
    """Each starter's text, by its id."""
    files = sorted(Path(__file__).with_name("starter_files").glob("*.yaml"))
    return {file.stem: file.read_text(encoding="utf-8") for file in files}
