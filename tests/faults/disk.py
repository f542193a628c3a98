"""A disk that can fill up: a tmpfs where mounting is allowed, and otherwise a file-size limit."""

import errno
import resource
import shutil
import subprocess
from contextlib import contextmanager, suppress

from tests.support.processes import family

ROOMY = "size=2g"


class Disk:
    def __init__(self, folder, *, mount=True):
        self.folder, self.mounted = folder, mount

    def __enter__(self):
        self.folder.mkdir()
        self.mounted = self.mounted and self._mount("-t", "tmpfs", "-o", f"{ROOMY},mode=755", "tmpfs")
        return self

    def __exit__(self, *_):
        if self.mounted:
            subprocess.run(["umount", "--lazy", self.folder], check=True)

    def _mount(self, *words):
        return subprocess.run(["mount", *words, self.folder], capture_output=True).returncode == 0

    def full(self, writers):
        """A block in which the disk takes no more. `writers()` gives the processes that use it."""
        return self._filled() if self.mounted else self._limited(writers)

    @contextmanager
    def _filled(self):
        ballast = self.folder / "ballast"
        assert self._mount("-o", f"remount,size={shutil.disk_usage(self.folder).used + 2**25}")
        try:
            with open(ballast, "wb", buffering=0) as file:
                try:
                    while True:
                        file.write(bytes(2**20))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
            yield
        finally:
            ballast.unlink()
            assert self._mount("-o", f"remount,{ROOMY}")

    @contextmanager
    def _limited(self, writers):
        def limit(size):
            for pid in (pid for writer in writers() for pid in family(writer.pid)):
                with suppress(ProcessLookupError, PermissionError):
                    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

        limit(0)
        try:
            yield
        finally:
            limit(resource.RLIM_INFINITY)
