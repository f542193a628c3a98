"""Hooks: gating an agent that runs a command of ours before and after each tool."""
