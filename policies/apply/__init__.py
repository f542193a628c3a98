"""Making the server match a folder of policies, agents and groups."""
