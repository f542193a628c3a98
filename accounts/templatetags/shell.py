"""The former name of `layout`."""

from accounts.templatetags.layout import register  # noqa: F401
