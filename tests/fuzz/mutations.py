"""Changes that keep an input's outer form, which changing bytes at random seldom does."""

import json

ODD = [
    *(None, True, 0, -1, 1.5, 1e308, 2**53 + 1, 2**64, 10**400, [], {}, [[]], [None], {"id": 1}, {"": {}}),
    *("", "*", "\0", "\ud800", "\u2028", "x" * 300, "9" * 30 + "h", "deny", "approval", "ledger.rotate"),
    *("0001-01-01T00:00:00.000Z", "9999-12-31T23:59:59.999Z", "0001-01-01T00:00:00+23:00", "2027-01-01"),
]


def _places(value):
    if isinstance(value, (dict, list)):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def change_json(data, dice, change_bytes):
    """One value changed, in a JSON text or in one of its lines. None if it is not JSON."""
    lines = [data] if data.startswith(b"{\n") else data.split(b"\n")
    at = dice.randrange(len(lines))
    try:
        places = list(_places(value := json.loads(lines[at])))
        if not places:
            return None
        (parent, key), (other, other_key) = dice.choices(places, k=2)
        match dice.randrange(5):
            case 0:
                del parent[key]
            case 1:
                parent[key] = json.loads(json.dumps(other[other_key]))
            case 2 | 3 if isinstance(parent[key], str):
                parent[key] = change_bytes(parent[key].encode() or b" ").decode(errors="replace")
            case _:
                parent[key] = dice.choice(ODD)
        lines[at] = json.dumps(value, separators=(",", ":")).encode()
    except (ValueError, RecursionError):
        return None
    return b"\n".join(lines)


def mend_tar(data):
    """Put right the checksum of each tar header."""
    mended = bytearray(data)
    for start in range(0, len(data) - 511, 512):
        if data[start + 257 : start + 262] == b"ustar":
            mended[start + 148 : start + 156] = b" " * 8
            mended[start + 148 : start + 155] = b"%06o\0" % sum(mended[start : start + 512])
    return bytes(mended)
