"""Where a Custos server listens unless it is told otherwise."""

DEFAULT_PORT = 8787
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
