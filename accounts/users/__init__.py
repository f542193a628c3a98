"""People: users, their tokens and review groups."""
