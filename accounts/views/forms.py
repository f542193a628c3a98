"""What the pages with forms share."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.contrib import messages
from django.forms import BaseForm
from django.http import HttpRequest, QueryDict

from custos.errors import Conflict, InvalidInput

PAGE_SIZE = 50


def posted(request: HttpRequest) -> QueryDict | None:
    return request.POST if request.method == "POST" else None


@contextmanager
def refusals_on(form: BaseForm) -> Iterator[None]:
    """Show an action's refusal in the form, which keeps what was typed."""
    try:
        yield
    except (InvalidInput, Conflict) as error:
        form.add_error(None, str(error))


@contextmanager
def reported(request: HttpRequest, done: str) -> Iterator[None]:
    """Say on the next page that an action was done, or why it was refused."""
    try:
        yield
    except (InvalidInput, Conflict) as error:
        messages.error(request, str(error))
    else:
        messages.success(request, done)
