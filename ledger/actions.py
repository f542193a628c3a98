"""What an auditor or admin may ask of the worker. Each action checks the user's right."""

from typing import Any

from custos.errors import Forbidden, InvalidInput, TooLarge
from custos.evidence.signing import b64, parse_public_key
from ledger import filters, jobs
from ledger.models import Job

MAX_UPLOAD_BYTES = 16 * 2**20


def require_auditor(user: Any) -> None:
    if not user.has_perm("ledger.view_record"):
        raise Forbidden("This needs the auditor or admin role.")


def ask_for_verification(*, by: Any) -> Job:
    require_auditor(by)
    return jobs.ask(Job.Kind.VERIFY, by=by.get_username())


def ask_for_bundle(*, by: Any, since: str = "", until: str = "") -> Job:
    """Has the worker sign a bundle of the whole ledger, or of the period that these times bound."""
    require_auditor(by)
    period = filters.spell(filters.period({"since": since, "until": until}))
    return jobs.ask(Job.Kind.BUNDLE, by=by.get_username(), upload=None, **period)


def ask_for_bundle_check(bundle: bytes, *, name: str, key: str, by: Any) -> Job:
    """Has the worker check a bundle against the public key `key`, or against this ledger's if it is empty."""
    require_auditor(by)
    if not bundle:
        raise InvalidInput("Choose a bundle, a .tar.gz file that is not empty.")
    if len(bundle) > MAX_UPLOAD_BYTES:
        raise TooLarge("That bundle is over 16 MiB. Check it with `custos verify-bundle`.")
    key = key.strip() and b64(parse_public_key(key, "That"))
    return jobs.ask(Job.Kind.CHECK_BUNDLE, by=by.get_username(), upload=bundle, name=name, key=key)
