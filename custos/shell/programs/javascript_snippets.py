"""Follows inline JavaScript that only reads JSON files and prints parts of them, as jq does."""

import re

from custos.shell.values import word_set

_STRING = r"""(?:'[^'\\\n\r]*'|"[^"\\\n\r]*")"""
_FS = r"""require\(['"](?:node:)?fs['"]\)"""
# There are no blocks, templates, comments or computed keys: with those, a name could mean anything.
_TOKEN = re.compile(
    rf"""\s*(?:require\((?P<json>['"](?:[./][\w./@-]*|[\w@][\w/-]*/package)\.json['"])\)"""
    rf"|const fs *= *{_FS};|(?:{_FS}|fs)\.readFileSync\((?:0|(?P<file>{_STRING}))(?:, *['\"]utf-?8['\"])?\)"
    r"|process\.(?:versions?|platform|arch)\b|console\.log\b|JSON\.(?:parse|stringify)\b|Object\.(?:keys|values|entries)\b"
    rf"|\.(?P<key>[A-Za-z]\w*)|\[(?:[0-9]+|(?P<quoted_key>{_STRING}))\]|{_STRING}|'\\n'"
    r"|const +(?P<constant>[A-Za-z]\w*) *=|(?P<name>[A-Za-z]\w*)|[0-9]+\b"
    r"|=>|[!=]==?|&&|\|\||[(),;?:+]|[<>](?= ))",
    re.ASCII,
)
_REACHES_CODE = re.compile(r"constructor|prototype|caller|callee|arguments|__")
_LITERALS = word_set("null true false undefined")
# A name this short is a parameter, unless node gives it to one of its modules.
_SHORT_MODULES = word_set("fs os vm v8")


def snippet_files(source: str) -> list[str] | None:
    """Returns the files that the program reads, or None if it may do anything more."""
    files, at = [], 0
    constants: set[str] = set()
    source = source.strip()
    while at < len(source):
        token = _TOKEN.match(source, at)
        if not token or _REACHES_CODE.search(token["key"] or token["quoted_key"] or ""):
            return None
        name = token["name"]
        if name and name not in constants | _LITERALS and (len(name) > 2 or name in _SHORT_MODULES):
            return None
        if name in ("do", "if", "in"):
            return None
        constants.add(token["constant"])
        if path := token["json"] or token["file"]:
            files.append(path[1:-1])
        at = token.end()
    return files if "require(" in source or "process." in source else None
