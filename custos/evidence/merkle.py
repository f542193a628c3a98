"""The RFC 6962 tree over a ledger's lines: growing it, and proving things about it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha256

#: Subtrees of fewer than 2**4 leaves are hashed from their lines when a proof needs them.
LOWEST_STORED_LEVEL = 4
#: Records are read in bulk this many at a time. It is a power of two, so each page is a subtree.
PAGE = 1024
EMPTY_ROOT = sha256().digest()

#: A complete subtree's number (see `node_id`) and its hash.
Node = tuple[int, bytes]
Span = tuple[int, int]


def leaf_hashes(lines: Iterable[bytes]) -> list[bytes]:
    return [sha256(b"\0" + line).digest() for line in lines]


def parent(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def node_id(start: int, stop: int) -> int:
    """A number that only the complete subtree over leaves `start` to `stop` has."""
    return start + stop - 1


def span_of(node: int) -> Span:
    """Returns the leaves of the subtree that has this `node_id`."""
    width = (node + 1) & -(node + 1)
    return (node + 1 - width) // 2, (node + 1 + width) // 2


def grow(frontier: bytes, size: int, leaves: list[bytes], nodes: list[Node] | None = None) -> bytes:
    """The frontier after `leaves` join a tree of `size`. Subtrees worth storing are added to `nodes`.

    A frontier is the hashes of the tree's complete subtrees, largest first: one for each bit of its size.
    """
    if nodes is None and len(leaves) < 4:  # A local gate's usual case.
        for at, last in enumerate(leaves, size):
            while at & 1:
                frontier, last, at = frontier[:-32], parent(frontier[-32:], last), at >> 1
            frontier += last
        return frontier
    row, level, smaller = leaves, 0, b""
    while row:
        first = size >> level
        if nodes is not None and level >= LOWEST_STORED_LEVEL:
            nodes += [(node_id(at << level, at + 1 << level), hashed) for at, hashed in enumerate(row, first)]
        if first & 1:
            frontier, row = frontier[:-32], [frontier[-32:], *row]
        if len(row) & 1:
            smaller = row[-1] + smaller
        pairs = iter(row)
        row = [sha256(b"\1" + left + right).digest() for left, right in zip(pairs, pairs, strict=False)]
        level += 1
    return frontier + smaller


def root_of(frontier: bytes) -> bytes:
    root = frontier[-32:] or EMPTY_ROOT
    for start in range(len(frontier) - 64, -1, -32):
        root = sha256(b"\1" + frontier[start : start + 32] + root).digest()
    return root


def root_of_hashes(hashes: list[bytes]) -> bytes:
    """Returns the root over these leaves."""
    return root_of(grow(b"", 0, hashes))


def _descent(index: int, size: int, *, until_edge: bool = False) -> tuple[Span, list[Span]]:
    """Walk from the root towards a leaf. Gives where the walk ended, and the siblings passed, last first.

    With `until_edge` it ends at the first subtree whose last leaf is that one.
    """
    start, stop = 0, size
    siblings: list[Span] = []
    while stop - start > 1 and not (until_edge and stop == index + 1):
        middle = start + (1 << (stop - start - 1).bit_length() - 1)
        if index < middle:
            siblings.append((middle, stop))
            stop = middle
        else:
            siblings.append((start, middle))
            start = middle
    return (start, stop), siblings[::-1]


def is_included(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> bool:
    if not 0 <= index < size:
        return False
    _, siblings = _descent(index, size)
    if len(proof) != len(siblings) or any(len(hashed) != 32 for hashed in (leaf, *proof)):
        return False
    for (start, _), hashed in zip(siblings, proof, strict=True):
        leaf = parent(leaf, hashed) if start > index else parent(hashed, leaf)
    return leaf == root


def is_consistent(old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]) -> bool:
    """Whether the tree of `size` begins with the tree of `old_size`, which is not empty."""
    if not 0 < old_size <= size:
        return False
    (shared_start, _), siblings = _descent(old_size - 1, size, until_edge=True)
    hashes = list(proof) if shared_start else [old_root, *proof]
    if len(hashes) != len(siblings) + 1 or any(len(hashed) != 32 for hashed in proof):
        return False
    old = new = hashes[0]
    for (start, _), hashed in zip(siblings, hashes[1:], strict=True):
        if start >= old_size:
            new = parent(new, hashed)
        else:
            old, new = parent(hashed, old), parent(hashed, new)
    return (old, new) == (old_root, root)


class StoredTree:
    """Proofs from the nodes that sealing gave: one read of O(log n) nodes, and two of at most 16 lines.

    `read_nodes(ids)` maps ids to hashes. `read_lines(start, stop)` gives those lines, less their newlines.
    """

    def __init__(
        self,
        read_nodes: Callable[[list[int]], Mapping[int, bytes]],
        read_lines: Callable[[int, int], Sequence[bytes]],
    ) -> None:
        self._read_nodes, self._read_lines = read_nodes, read_lines

    def root(self, size: int) -> bytes:
        return self._hashes([(0, size)], size)[0]

    def frontier(self, size: int) -> bytes:
        return b"".join(self._hashes(_complete_parts(0, size), size))

    def inclusion(self, index: int, size: int) -> list[bytes]:
        if not 0 <= index < size:
            raise ValueError(f"a tree of {size} has no leaf {index}")
        return self._hashes(_descent(index, size)[1], size)

    def consistency(self, old_size: int, size: int) -> list[bytes]:
        if not 0 < old_size <= size:
            raise ValueError(f"a tree of {size} does not extend one of {old_size}")
        shared, siblings = _descent(old_size - 1, size, until_edge=True)
        return self._hashes([shared, *siblings] if shared[0] else siblings, size)

    def _hashes(self, spans: list[Span], size: int) -> list[bytes]:
        width = 1 << LOWEST_STORED_LEVEL
        parts = [_complete_parts(*span) for span in spans]
        every = [part for each in parts for part in each]
        stored = self._read_nodes([node_id(start, stop) for start, stop in every if stop - start >= width])
        leaves = {
            block: leaf_hashes(self._read_lines(block * width, min(size, (block + 1) * width)))
            for block in {start // width for start, stop in every if stop - start < width}
        }

        def hash_of(start: int, stop: int) -> bytes:
            if stop - start >= width:
                return bytes(stored[node_id(start, stop)])
            return grow(b"", 0, leaves[start // width][start % width :][: stop - start])

        return [root_of(b"".join(hash_of(*part) for part in each)) for each in parts]


def _complete_parts(start: int, stop: int) -> list[Span]:
    parts = []
    while start < stop:
        parts.append((start, start := start + (1 << (stop - start).bit_length() - 1)))
    return parts
