"""The `host` operator. A URL that clients would read in different ways is unjudgeable."""

import re

from custos.policy.patterns import GLOB, glob, is_glob
from custos.policy.problems import quoted, refuse
from custos.policy.truth import Judge, Truth

_AUTHORITY = re.compile(
    r"[A-Za-z][A-Za-z0-9+.-]*+://(?:[^/?#@\s]*+@)?(\[[0-9A-Fa-f:.]++\]|[^/?#@:\s]++)(?::[0-9]*+)?(?:[/?#]|\Z)"
)
_NAME = re.compile(r"[a-z0-9_*?-]+(?:\.[a-z0-9_*?-]+)*")
_ENDS_IN_A_NUMBER = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)$")
# `192.168.*` is about addresses, and must not take the name 192.168.example.net.
_FOR_ADDRESSES = re.compile(r"[*?.]*+[0-9][0-9*?.]*+")
# The two versions of IDNA send these to different hosts.
_DEVIATIONS = frozenset("ßẞς\u200c\u200d")


def normal_host(host: str) -> str | None:
    """The one spelling of a host, if it has one."""
    if len(host) > 254 or not _DEVIATIONS.isdisjoint(host):
        return None
    try:
        if ":" in host:
            return _address(host.strip("[]"))
        host = (host if host.isascii() else host.encode("idna").decode()).lower().removesuffix(".")
        if _ENDS_IN_A_NUMBER.search(host) and not is_glob(host):
            return _address(host)
    except ValueError:
        return None
    return host if _NAME.fullmatch(host) else None


def _address(text: str) -> str:
    """Raises on `0x7f.1`, `2130706433` and other spellings that only some clients take for an address."""
    from ipaddress import ip_address

    address = ip_address(text)
    return str(getattr(address, "ipv4_mapped", None) or address)


def _checked(pattern: str) -> str:
    host = normal_host(pattern)
    if host is None or any(label.startswith("xn--") and is_glob(label) for label in host.split(".")):
        raise refuse(
            f"{quoted(pattern)} is not a host",
            "write the name alone, as example.com or '*.example.com', without scheme, port or path",
        )
    return host


HOST = GLOB.then(_checked)


def host_judge(patterns: tuple[str, ...]) -> Judge:
    names = frozenset(patterns)
    globs = [(glob(text), _FOR_ADDRESSES.fullmatch(text)) for text in patterns if is_glob(text)]

    def judge(url: str) -> Truth:
        found = None if "\\" in url else _AUTHORITY.match(url)
        host = found and normal_host(found[1])
        if not host or is_glob(host):
            return "expected a URL with a scheme, a plainly written host and no backslash"
        return host in names or any(
            matches(host) and not (for_addresses and not _FOR_ADDRESSES.fullmatch(host))
            for matches, for_addresses in globs
        )

    return judge
