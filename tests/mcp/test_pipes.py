"""Reading lines from a pipe."""

import asyncio
import os

import pytest

from custos.mcp import pipes


async def send(fd, pieces):
    with open(fd, "wb", buffering=0) as file:
        for piece in pieces:
            await asyncio.to_thread(file.write, piece)


async def test_lines_are_whole_however_they_are_cut_and_a_long_one_costs_no_other(monkeypatch):
    monkeypatch.setattr(pipes, "MAX_MESSAGE_BYTES", 8)
    source, inlet = os.pipe()
    pieces = [b"on", b"e\ntwo\n\n1234", b"5678\n12345", b"6789", b"0\nlast"]
    sending = asyncio.create_task(send(inlet, pieces))
    assert [line async for line in pipes.lines(source)] == [b"one", b"two", b"", b"12345678", None, b"last"]
    await sending


async def test_a_consumer_that_waits_holds_the_writer_up_and_loses_nothing():
    source, inlet = os.pipe()
    sent = [b"%d" % number * 100_000 for number in range(80)]
    sending = asyncio.create_task(send(inlet, [line + b"\n" for line in sent]))
    lines = pipes.lines(source)
    first = await anext(lines)
    await asyncio.wait([sending], timeout=0.3)
    assert not sending.done()
    assert [first, *[line async for line in lines]] == sent
    await sending


async def test_a_failure_in_taking_a_line_ends_the_reading():
    taken = []

    def take(line):
        taken.append(line)
        raise LookupError

    source, inlet = os.pipe()
    await send(inlet, [b"one\ntwo\n"])
    with pytest.raises(LookupError):
        await pipes.LineReader(take).read(source)
    assert taken == [b"one"]
