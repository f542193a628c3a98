"""Telling people and systems of held calls, by mail and webhook."""
