"""What every server app stands on: transactions, wake-ups, periodic work, secrets and commands."""
