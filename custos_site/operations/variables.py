"""The environment variables that Custos reads, and those that look like one misspelt."""

import difflib
import os
import re
from collections.abc import Iterator

VARIABLES = frozenset(
    [
        *("DATABASE_URL", "REDIS_URL"),
        *("CUSTOS_HOME", "CUSTOS_PUBLIC_URL", "CUSTOS_TRUSTED_PROXIES", "CUSTOS_SESSION_HOURS"),
        *("CUSTOS_LOG_LEVEL", "CUSTOS_OTLP_ENDPOINT", "CUSTOS_MAX_PENDING", "CUSTOS_OPA_TOKEN"),
        *("CUSTOS_SMTP_HOST", "CUSTOS_SMTP_PORT", "CUSTOS_SMTP_SECURITY", "CUSTOS_MAIL_FROM"),
        *("CUSTOS_SMTP_USER", "CUSTOS_SMTP_PASSWORD"),
        *("CUSTOS_OIDC_ISSUER", "CUSTOS_OIDC_CLIENT_ID", "CUSTOS_OIDC_CLIENT_SECRET"),
        *("CUSTOS_OIDC_NAME", "CUSTOS_OIDC_DOMAINS"),
        *("CUSTOS_ARCHIVE_DIR", "CUSTOS_ARCHIVE_DAYS", "CUSTOS_ROLL_OVER_MB"),
        *("CUSTOS_FORWARD_URL", "CUSTOS_FORWARD_FORMAT", "CUSTOS_FORWARD_TOKEN", "CUSTOS_FORWARD_EVENTS"),
        *("CUSTOS_VAULT_KEY", "CUSTOS_VAULT_TOKEN_FILE"),
        *("CUSTOS_URL", "CUSTOS_KEY", "CUSTOS_TOKEN", "CUSTOS_BACKUP_PASSPHRASE"),
    ]
)
#: The tests' own, and those that Kubernetes sets for each service whose name starts with `custos`.
_NOT_OURS = re.compile(r"_TEST_|_SERVICE_(HOST|PORT)|_PORT_\d+_(TCP|UDP)")


def unknown() -> Iterator[str]:
    """Yield a warning for each variable that has our prefix and is no setting."""
    for name in sorted(os.environ.keys() - VARIABLES):
        is_service = name.endswith("_PORT") and os.environ[name].startswith(("tcp://", "udp://"))
        if name.startswith("CUSTOS_") and not (is_service or _NOT_OURS.search(name)):
            unprefixed = [name[7:]] if name[7:] in VARIABLES else []
            meant = unprefixed or difflib.get_close_matches(name, VARIABLES, 1, 0.8)
            yield f"{name} is set, but is no setting" + (f": is it {meant[0]}?" if meant else "")
