"""Signing in."""

SIGNIN_APPS: list[str] = []
SIGNIN_MIDDLEWARE: list[str] = []
SIGNIN_CONTEXT_PROCESSORS: list[str] = []

AUTH_USER_MODEL = "accounts.User"
LOGIN_URL = "/login/"
