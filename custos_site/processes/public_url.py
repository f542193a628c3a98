"""Without CUSTOS_PUBLIC_URL, the address that `serve` listens on is the one that users open."""

import fcntl
import os
import threading

from django.conf import settings

from custos.home import write_durably

ANY_ADDRESS = ("0.0.0.0", "::", "")


def adopt(host: str, port: int) -> None:
    host = "127.0.0.1" if host in ANY_ADDRESS else f"[{host}]" if ":" in host else host
    settings.CUSTOS_PUBLIC_URL = f"http://{host}:{port}"
    settings.ALLOWED_HOSTS.append(host)
    settings.CSRF_TRUSTED_ORIGINS[:] = [settings.CUSTOS_PUBLIC_URL]
    # Never closed: a server that shares this home leaves its own address only once this process has ended.
    lock = os.open(settings.CUSTOS_HOME / "url.lock", os.O_CREAT | os.O_WRONLY, 0o600)
    try:
        _leave_for_commands(lock, fcntl.LOCK_NB)
    except BlockingIOError:
        threading.Thread(target=_leave_for_commands, args=[lock], name="custos-address", daemon=True).start()


def _leave_for_commands(lock: int, flags: int = 0) -> None:
    fcntl.flock(lock, fcntl.LOCK_EX | flags)
    write_durably(settings.CUSTOS_HOME / "url", settings.CUSTOS_PUBLIC_URL.encode())
