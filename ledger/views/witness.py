"""What `custos witness` reads. It needs no key, and holds only sizes, hashes and key rotations."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_safe

from custos.errors import InvalidInput
from custos.evidence.signing import b64
from ledger import bootstrap, snapshot, store
from ledger.filters import number


@require_safe
def checkpoint(request: HttpRequest) -> HttpResponse:
    return HttpResponse(bootstrap.head().checkpoint, content_type="text/plain; charset=utf-8")


@require_safe
def consistency(request: HttpRequest) -> HttpResponse:
    size = store.size()
    try:
        old, new = number(request.GET, "old"), number(request.GET, "new")
        new = size if new is None else new
        if old is None or not 0 < old <= new <= size:
            raise InvalidInput(f"expected 0 < old <= new <= {size}, which is the ledger's size")
    except InvalidInput as error:
        return JsonResponse(error.body(), status=error.status)
    return JsonResponse({"proof": [*map(b64, store.tree.consistency(old, new))]})


@require_safe
def keys(request: HttpRequest) -> HttpResponse:
    rotations = [line.decode(errors="replace") for line in snapshot.rotations(store.size())]
    return JsonResponse({"pub": snapshot.first_public(), "rotations": rotations})
