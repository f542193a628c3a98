"""tree-sitter-bash, held to work that is linear in the text."""

from functools import cache
from typing import Any

MAX_COMMAND_BYTES = 64 * 1024
# Recovering from an error at the end of a long pipeline or nest is quadratic in its operators.
_OPERATORS = b"|&()[]{}<>`"
_MAX_OPERATORS = 2000
# After some errors the lexer rereads the rest of the text at each token, so it is fed from a ration.
_CHUNK = 256
_MAX_PASSES = 64
# To bash no byte past ASCII is syntax. The parser takes some for spaces, and crashes if the ration
# runs out in the middle of a character.
_TO_ASCII = bytes(range(128)) + b"_" * 128


@cache
def _language() -> Any:
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


def syntax_tree(source: bytes) -> Any:
    """The root node, or None on an error or past a limit. Use a node's offsets, not its `text`."""
    from tree_sitter import Parser

    operators = len(source) - len(source.translate(None, _OPERATORS))
    if len(source) > MAX_COMMAND_BYTES or operators > _MAX_OPERATORS or b"\0" in source:
        return None
    source = source.translate(_TO_ASCII)
    ration = _MAX_PASSES * (len(source) // _CHUNK + 16)

    def read(offset: int, _: object) -> bytes:
        nonlocal ration
        ration -= 1
        return source[offset : offset + _CHUNK] if ration > 0 else b""

    root = Parser(_language()).parse(read).root_node
    return None if root.has_error or ration <= 0 else root
