"""npm packages for the tests, kept in the cache beside the benchmarks' peers."""

import fcntl
import subprocess

from benchmarks.harness import CACHE
from tests.conftest import program


def npm_install(name, *packages):
    """The `node_modules` of a cached folder that holds `packages`."""
    folder = CACHE / name
    folder.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stamp = folder / "packages"
        if not stamp.exists() or stamp.read_text() != " ".join(packages):
            quiet = [
                "--no-audit",
                "--no-fund",
                "--no-update-notifier",
                "--ignore-scripts",
                "--loglevel=error",
            ]
            subprocess.run([program("npm"), "install", "--prefix", folder, *quiet, *packages], check=True)
            stamp.write_text(" ".join(packages))
    return folder / "node_modules"


def official():
    """The folder of the official MCP packages. 0.1.13 is the last conformance suite that runs on Node 20."""
    versions = {
        "sdk": "1.32.3",
        "client": "2.6.0",
        "server-everything": "2026.8.31",
        "server-filesystem": "2026.8.31",
        "conformance": "0.1.13",
    }
    packages = [f"@modelcontextprotocol/{name}@{version}" for name, version in versions.items()]
    return npm_install("mcp-npm", *packages) / "@modelcontextprotocol"


def node(package, *arguments):
    return [program("node"), str(official() / package / "dist" / "index.js"), *map(str, arguments)]
