"""Settings for tests that run Django in process. The profile follows CUSTOS_TEST_POSTGRES."""

import atexit
import os
import shutil
import tempfile

_home = tempfile.mkdtemp(prefix="custos-test-")
atexit.register(shutil.rmtree, _home, ignore_errors=True)
for _name in [name for name in os.environ if name.startswith("CUSTOS_") and "_TEST_" not in name]:
    del os.environ[_name]
os.environ.update(
    CUSTOS_HOME=_home,
    DATABASE_URL=os.environ.get("CUSTOS_TEST_POSTGRES", ""),
    REDIS_URL=os.environ.get("CUSTOS_TEST_REDIS", ""),
    # Playwright keeps an event loop in the main thread, which Django would take for async code.
    DJANGO_ALLOW_ASYNC_UNSAFE="1",
)

from custos_site.settings import *  # noqa: E402, F403
from custos_site.settings import DATABASES  # noqa: E402

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
DATABASES["default"]["TEST"] = {
    "NAME": f"test_custos_{os.getpid()}" if os.environ["DATABASE_URL"] else f"{_home}/test.sqlite3"
}
if os.environ["DATABASE_URL"]:  # A test is one transaction, which may well be idle for long.
    DATABASES["default"]["ENGINE"] = "django.db.backends.postgresql"
del os.environ["DATABASE_URL"], os.environ["REDIS_URL"]
