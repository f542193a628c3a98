"""Gating a model's client, whose caller runs the tools. The work is done on the API's own JSON."""
