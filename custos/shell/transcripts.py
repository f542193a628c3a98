"""Reads past tool calls from the transcripts that Claude Code and Codex keep."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from custos.call import Call


def transcript_calls(path: Path) -> Iterator[Call]:
    """Yields a transcript's calls, each with the folders and the branch that it records."""
    context: dict[str, Any] = {"home": os.path.expanduser("~")}
    with path.open("rb") as lines:
        for line in lines:
            try:
                entry = _mapping(msgspec.json.decode(line.removeprefix(b"\xef\xbb\xbf")))
            except (ValueError, RecursionError):
                continue  # a session that is still running ends in half a line
            payload = _mapping(entry.get("payload"))
            branch = entry.get("gitBranch") or _mapping(payload.get("git")).get("branch")
            if isinstance(cwd := entry.get("cwd") or payload.get("cwd"), str):
                context = {"workspace": cwd} | context | {"cwd": cwd}
            if isinstance(branch, str):
                context = context | {"branch": branch}
            for id, tool, args in (*_claude_code_calls(entry), *_codex_calls(payload)):
                if isinstance(tool, str):
                    yield Call(tool, _mapping(args), id=id if isinstance(id, str) else None, context=context)


def _claude_code_calls(entry: dict[str, Any]) -> Iterator[tuple[Any, Any, Any]]:
    content = _mapping(entry.get("message")).get("content")
    for block in map(_mapping, content if isinstance(content, list) else []):
        if block.get("type") == "tool_use":
            yield block.get("id"), block.get("name"), block.get("input")


def _codex_calls(item: dict[str, Any]) -> Iterator[tuple[Any, Any, Any]]:
    name, namespace = item.get("name"), item.get("namespace")
    if isinstance(name, str) and isinstance(namespace, str):
        name = namespace + name  # as Codex names the tool to a hook
    if item.get("type") == "custom_tool_call":
        yield item.get("call_id"), name, {"input": item.get("input")}
    elif item.get("type") == "function_call":
        try:
            args = msgspec.json.decode(item.get("arguments", ""))
        except (ValueError, TypeError, RecursionError):
            args = {}
        yield item.get("call_id"), name, args


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
