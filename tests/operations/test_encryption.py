"""The encrypted stream, at the edges of its chunks."""

import os
from io import BytesIO

import pytest

from custos.errors import InvalidInput
from custos_site.operations import backup_encryption
from custos_site.operations.backup_encryption import CHUNK_BYTES, MAGIC

PHRASE = "a passphrase for tests"
SEALED_CHUNK = CHUNK_BYTES + 17


@pytest.fixture(autouse=True)
def cheap_keys(monkeypatch):
    monkeypatch.setattr(backup_encryption, "MEMORY_BYTES", 2**16)


def encrypt(data):
    stream = backup_encryption.Encrypter(out := BytesIO(), PHRASE)
    stream.write(data[:7])
    stream.write(data[7:])
    stream.finish()
    return out.getvalue().removeprefix(MAGIC)


def decrypt(data):
    return b"".join(backup_encryption.decrypted(BytesIO(data), PHRASE))


@pytest.mark.parametrize("size", [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 3 * CHUNK_BYTES])
def test_what_goes_in_comes_out(size):
    data = os.urandom(size)
    assert decrypt(encrypt(data)) == data and encrypt(data) != encrypt(data)


HARMS = {
    "cut in the header": lambda head, a, b, last: head[:20],
    "cut between chunks": lambda head, a, b, last: head + a + b,
    "cut in a chunk": lambda head, a, b, last: head + a + b[:100],
    "dropped": lambda head, a, b, last: head + b + last,
    "swapped": lambda head, a, b, last: head + b + a + last,
    "flipped": lambda head, a, b, last: head + a[:-1] + bytes([a[-1] ^ 1]) + b + last,
    "added to": lambda head, a, b, last: head + a + b + last + b"\n",
}


@pytest.mark.parametrize("harm", HARMS)
def test_any_change_is_noticed(harm):
    sealed = BytesIO(encrypt(bytes(2 * CHUNK_BYTES)))
    parts = [sealed.read(size) for size in (16 + 24 + 17, SEALED_CHUNK, SEALED_CHUNK, -1)]
    assert decrypt(b"".join(parts)) == bytes(2 * CHUNK_BYTES)
    with pytest.raises(EOFError):
        decrypt(HARMS[harm](*parts))


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"short\n", "12 to 4096"),
        (b"x" * 5000, "12 to 4096"),
        (b"the first line\nand a second\n", "one line"),
        (PHRASE.encode("utf-16"), "UTF-8"),
    ],
    ids=["short", "long", "two lines", "UTF-16"],
)
def test_a_doubtful_passphrase_file_is_refused(tmp_path, content, cause):
    (file := tmp_path / "passphrase").write_bytes(content)
    with pytest.raises(InvalidInput, match=cause):
        backup_encryption.read_passphrase(file)
