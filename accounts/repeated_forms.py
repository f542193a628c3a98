"""Makes a second click or a reload harmless: a form that is sent again gets the first answer again.

Each rendered page has a CSRF token that is spelled like no other page's. The database keeps the latest form
that each page has sent, so this holds across web processes. An answer may show a new key or set a cookie,
so it is encrypted under a key made from the form itself, which is stored nowhere.
"""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

import msgspec
from django.conf import settings
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import CSRF_TOKEN_LENGTH
from django.utils import timezone

from accounts.access import user_for_cookie
from accounts.models import FormSubmission
from accounts.views.errors import asks_for_sign_in, error_page, is_from_script
from custos_base import encryption, secret
from custos_base.db import write

ANSWER_KEPT = timedelta(minutes=5)
FORM_KEPT = timedelta(days=7)
LONGEST_WAIT = timedelta(seconds=60)
POLL_SECONDS = 0.05

Handler = Callable[[HttpRequest], HttpResponse]


class Answer(msgspec.Struct):
    status: int
    headers: dict[str, str]
    cookies: list[str]
    content: bytes
    #: The browser's session cookie before the form and after it. They differ if the form signed it in.
    sessions: tuple[str, str]
    signed_in: bool


class RepeatedForms:
    """Stands outside the session and CSRF middleware: the first click may have changed both cookies."""

    def __init__(self, get_response: Handler) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if request.method != "POST" or request.path.startswith("/api/") or is_from_script(request):
            return self.get_response(request)
        if len(token := request.POST.get("csrfmiddlewaretoken", "")) != CSRF_TOKEN_LENGTH:
            return self.get_response(request)
        try:
            key = _key_of(request)
            page, form = encryption.blind(token.encode()), encryption.blind(key)
            earlier = _claim_or_wait(page, form)
        except (OperationalError, InterfaceError):
            return error_page(request, 503, "The database is not answering. Reload to send the form again.")
        except secret.Lacking as error:
            return error_page(request, 503, str(error))
        if earlier:
            return _repeat(request, earlier, key)
        response = self.get_response(request)
        row = FormSubmission.objects.filter(page=page, form=form)
        # If the database has just gone away, the browser must still get its answer.
        with suppress(OperationalError, InterfaceError), write():
            if response.streaming or 400 <= response.status_code < 500 or asks_for_sign_in(response):
                row.delete()  # It was a download, or was refused, so it may be sent again.
            else:
                row.update(answer=_encrypted(request, response, key) if response.status_code < 500 else b"")
        return response


def forget_old_forms() -> None:
    now = timezone.now()
    FormSubmission.objects.filter(sent_at__lt=now - FORM_KEPT).delete()
    FormSubmission.objects.filter(sent_at__lt=now - ANSWER_KEPT).exclude(answer=b"").update(answer=b"")


def _key_of(request: HttpRequest) -> bytes:
    files = [(name, [(file.name, file.size) for file in each]) for name, each in request.FILES.lists()]
    form = msgspec.msgpack.encode([request.get_full_path(), list(request.POST.lists()), files])
    return hashlib.blake2b(form, key=secret.current().subkey("forms"), digest_size=32).digest()


def _claim_or_wait(page: str, form: str) -> FormSubmission | None:
    """Return None if this request is to handle the form, or else the earlier submission once it has ended."""
    while not _claim(page, form):
        earlier = FormSubmission.objects.filter(page=page, form=form).first()
        if earlier and (earlier.answer is not None or timezone.now() - earlier.sent_at > LONGEST_WAIT):
            return earlier
        time.sleep(POLL_SECONDS)
    return None


def _claim(page: str, form: str) -> bool:
    """Whether this request is the one to handle the form. Of two that come at once, one changes the row."""
    rows = FormSubmission.objects
    if rows.filter(page=page, form=form).exists():
        return False
    with write():
        if rows.get_or_create(page=page, defaults={"form": form})[1]:
            return True
        replaced = rows.filter(page=page).exclude(form=form)
        return bool(replaced.update(form=form, answer=None, sent_at=timezone.now()))


def _encrypted(request: HttpRequest, response: HttpResponse, key: bytes) -> bytes:
    before = request.COOKIES.get(settings.SESSION_COOKIE_NAME, "")
    answer = Answer(
        status=response.status_code,
        headers=dict(response.headers),
        cookies=[cookie.OutputString() for cookie in response.cookies.values()],
        content=response.content,
        sessions=(before, getattr(response.cookies.get(settings.SESSION_COOKIE_NAME), "value", before)),
        signed_in=hasattr(request, "user") and request.user.is_authenticated,
    )
    return encryption.encrypt_with(key, msgspec.msgpack.encode(answer), "")


def _repeat(request: HttpRequest, earlier: FormSubmission, key: bytes) -> HttpResponse:
    """Give the first answer again, if it is recent and the same sign-in still stands."""
    cookie = request.COOKIES.get(settings.SESSION_COOKIE_NAME, "")
    if earlier.answer and timezone.now() - earlier.sent_at < ANSWER_KEPT:
        answer = msgspec.msgpack.decode(encryption.decrypt_with(key, earlier.answer, ""), type=Answer)
        if cookie in answer.sessions and (not answer.signed_in or user_for_cookie(answer.sessions[1])):
            response = HttpResponse(answer.content, status=answer.status, headers=answer.headers)
            for line in answer.cookies:
                response.cookies.load(line)
            return response
    message = "Custos did not act on it a second time. Open the page again to see how things stand."
    return error_page(request, 409, message, "This form was already sent")
