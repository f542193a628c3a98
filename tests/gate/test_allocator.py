import platform
import subprocess
import sys

import pytest

from tests.support.instance import free_port

SCRIPT = """
import os, resource, sys
from custos import Gate

gate = Gate.connect("http://127.0.0.1:" + sys.argv[1], "key")  # It connects at its first call.
outlet, inlet = os.pipe()
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(2000):
    os.write(inlet, b"short")
    os.read(outlet, 256 * 1024)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="another allocator has other thresholds")
def test_a_read_as_asyncio_makes_it_takes_no_new_page_from_the_kernel():
    assert int(subprocess.check_output([sys.executable, "-c", SCRIPT, str(free_port())])) < 500
