"""Real technical documents, gathered from the packages installed on this machine."""

import gzip
import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

_DOCUMENT = re.compile(r"(?i)(readme.*|metadata|changelog.*|news.*|faq.*|.*\.(md|rst|adoc)(\.gz)?)")
_SMALLEST, _LARGEST = 500, 2**20
#: So that no one project's manual outweighs the others.
_PER_PACKAGE = 25


def _package_folders(environments: list[Path]) -> Iterator[Path]:
    """The folder of each Python, npm and Debian package."""
    roots = [Path("/usr/share/doc")]
    for prefix in {Path(sys.prefix), Path(sys.base_prefix), *environments}:
        roots += prefix.glob("lib/python*/site-packages")
    if npm := shutil.which("npm"):
        modules = Path(subprocess.run([npm, "root", "-g"], capture_output=True, text=True).stdout.strip())
        roots += [modules, *modules.glob("*/node_modules")] if modules.is_absolute() else []
    for root in sorted(roots):
        yield from sorted(root.iterdir()) if root.is_dir() else ()


def _read(folder: Path) -> Iterator[tuple[Path, str]]:
    for parent, children, names in os.walk(folder):
        children[:] = sorted(set(children) - {"node_modules", "__pycache__"})
        for path in (Path(parent, name) for name in sorted(names) if _DOCUMENT.fullmatch(name)):
            try:
                text = (
                    gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
                ).decode()
            except (OSError, UnicodeDecodeError):
                continue
            if _SMALLEST <= len(text) <= _LARGEST:
                yield path, text


def gather(environments: list[Path], *, tuning: bool = False) -> dict[Path, str]:
    """The held-out documents, or the tuning ones. Patterns may be changed for the tuning set only.

    A hash of the package's name puts a third of packages in the tuning set, so versions of one stay together.
    """
    documents: dict[str, Path] = {}
    taken: dict[str, int] = {}
    for folder in _package_folders(environments):
        package = re.sub(r"-\d.*", "", folder.name).lower().replace("_", "-")
        if (hashlib.sha256(package.encode()).digest()[0] % 3 == 0) != tuning or package.startswith("custos"):
            continue
        for path, text in _read(folder):
            if taken.get(package, 0) >= _PER_PACKAGE:
                break
            if text not in documents:
                documents[text] = path
                taken[package] = taken.get(package, 0) + 1
    return {path: text for text, path in documents.items()}
