"""The WebMCP module, for a backend to serve to its pages."""

from pathlib import Path

MODULE = Path(__file__).with_name("custos-webmcp.js")
