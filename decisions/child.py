"""The start of the child process for large requests. It is imported before Django is set up."""

import multiprocessing
import os
import threading

import django

from custos_base import secret


def start_child(secrets: secret.Secrets) -> None:
    os.setsid()  # Ctrl-C is for the web process, which first finishes its requests.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    django.setup()
    secret.remember(secrets)


def _end_with_parent() -> None:
    """A pool's worker would otherwise outlive a `kill -9` of its parent."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
