"""The agent API and its group commit."""
