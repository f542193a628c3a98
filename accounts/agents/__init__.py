"""Agents, with their keys and sessions."""
