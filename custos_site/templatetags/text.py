"""Filters for text that an agent supplied. Their output is still escaped."""

from django import template

from custos.text import one_line, visible

register = template.Library()
register.filter("visible", visible)
register.filter("one_line", one_line)
