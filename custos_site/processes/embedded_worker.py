"""The embedded profile's worker, as a child that is started again if it dies."""

import logging
import subprocess
import sys
import threading

logger = logging.getLogger("custos.serve")


class EmbeddedWorker:
    def __init__(self) -> None:
        self._stopping = threading.Event()
        self._supervisor = threading.Thread(
            target=self._keep_running, name="custos-worker-supervisor", daemon=True
        )

    def __enter__(self) -> None:
        self._supervisor.start()

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._supervisor.join()

    def _keep_running(self) -> None:
        while not self._stopping.is_set():
            # Its own session keeps Ctrl-C from it, so that it stops in order, when we close its input.
            command = [sys.executable, "-P", "-m", "custos_site.processes.worker"]
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=sys.stderr, start_new_session=True
            ) as child:
                while child.poll() is None and not self._stopping.wait(0.2):
                    pass
            if not self._stopping.wait(1):
                logger.warning("the worker ended with status %s and starts again", child.returncode)
