"""Credentials of well-known shapes, and finding them in arguments."""

from functools import cache
from typing import Any

import re2

#: Where a pattern has a group, only that is the secret: the rest says what it is.
_CREDENTIALS = (
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])*[A-Za-z0-9+/=:, ]{16}(?s:.*?)"
    r"(?:-----END [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----|\z)",
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",
    r"""(?i:secret_?access_?key)\\?["']?\s*[:=]\s*\\?["']?([A-Za-z0-9/+]{40})""",
    r"gh[pousr]_[A-Za-z0-9]{36,}",
    r"github_pat_[A-Za-z0-9_]{40,}",
    r"gl(?:pat|rt|dt|ptt)-[A-Za-z0-9_.-]{20,}",
    r"(?:xox[abeprs]|xapp)-[0-9][A-Za-z0-9-]{15,}",
    r"hooks\.slack\.com/services/T[A-Z0-9]+/B[A-Z0-9]+/([A-Za-z0-9]{20,})",
    r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9+/=]{20,}",
    r"sk-(?:ant|proj|svcacct|admin|or)-[A-Za-z0-9_-]{32,}",
    r"\bsk-[A-Za-z0-9]{32,}",
    r"AIza[A-Za-z0-9_-]{35}",
    r"ya29\.[A-Za-z0-9_.-]{40,}",
    r"GOCSPX-[A-Za-z0-9_-]{28}",
    r"AccountKey=([A-Za-z0-9+/]{86}==)",
    r"npm_[A-Za-z0-9]{36}",
    r"pypi-Ag[A-Za-z0-9_-]{50,}",
    r"hf_[A-Za-z0-9]{34,}",
    r"do[opr]_v1_[a-f0-9]{64}",
    r"hv[sb]\.[A-Za-z0-9_-]{24,}",
    r"SG\.[A-Za-z0-9_-]{22}\.[A-Za-z0-9_-]{43}",
    r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
    r"eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{16,}",
    r"custos_(?:key|pat)_[0-9a-f]{64}",
    # A password in a URL whose host has a domain. Others are mostly a developer's throwaway database.
    r"""[a-z]://[^\s:/@"'<>]*:([^\s/@"'<>${}\[]{6,})@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}""",
)
ANY_CREDENTIAL = "|".join(_CREDENTIALS)


def compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors, options.max_mem = False, 32 * 2**20
    return re2.compile(pattern.encode(), options)


@cache
def _pattern() -> Any:
    return compiled(ANY_CREDENTIAL)


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def has_credential(value: Any) -> bool:
    """Whether any string in a JSON value, or any of its keys, holds a credential."""
    if isinstance(value, str):
        return _pattern().search(utf8(value)) is not None
    if isinstance(value, dict):
        return any(has_credential(key) or has_credential(item) for key, item in value.items())
    return isinstance(value, list | tuple) and any(map(has_credential, value))
