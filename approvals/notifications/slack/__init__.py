"""The Slack app: a message for each held call, and votes by its buttons."""
