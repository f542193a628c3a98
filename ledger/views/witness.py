"""What `custos witness` reads. It needs no key, and holds only sizes, hashes and key rotations."""

import threading

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_safe

from custos.errors import InvalidInput, RequestFailed, ServerBusy
from custos.evidence.signing import b64
from ledger import archives, bootstrap, snapshot, store
from ledger.filters import number

#: Anyone may ask for a proof, so only one request at a time gets to unpack an archive for it.
_unpacking = threading.Lock()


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
        proof = _proof(old, new)
    except RequestFailed as error:
        return JsonResponse(error.body(), status=error.status)
    return JsonResponse({"proof": [*map(b64, proof)]})


def _proof(old: int, new: int) -> list[bytes]:
    if old >= archives.size():
        return archives.tree().consistency(old, new)
    if not _unpacking.acquire(blocking=False):
        raise ServerBusy("another proof is being read from an archive; ask again")
    try:
        return archives.tree().consistency(old, new)
    finally:
        _unpacking.release()


@require_safe
def keys(request: HttpRequest) -> HttpResponse:
    rotations = [line.decode(errors="replace") for line in snapshot.rotations(store.size())]
    return JsonResponse({"pub": snapshot.first_public(), "rotations": rotations})
