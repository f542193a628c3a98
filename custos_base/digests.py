"""What stands for a pruned row: a number that is small enough to keep for ever."""

from functools import lru_cache
from hashlib import blake2b


@lru_cache(maxsize=4096)  # Each call asks for its session's.
def short_digest(agent_pk: int, name: str) -> int:
    """Return 62 bits for something of an agent's. They depend on no key, so they outlast every rotation."""
    return int.from_bytes(blake2b(f"{agent_pk} {name}".encode(), digest_size=8).digest()) >> 2
