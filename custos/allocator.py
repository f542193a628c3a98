"""Keeping the C allocator from asking the kernel for memory at each read of a pipe or a socket."""

#: asyncio reads into a new buffer of half this size, however short the message.
_BLOCK_BYTES = 2**19


def serve_reads_from_the_heap() -> None:
    """glibc maps and unmaps each block over 128 KiB, until a larger one has been freed. So free one."""
    bytes(_BLOCK_BYTES)
