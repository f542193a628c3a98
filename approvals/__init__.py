"""Held calls: who decides them, what is released, and the live queue."""
