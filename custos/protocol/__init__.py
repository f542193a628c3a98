"""What an agent and a gate say to each other: requests, answers, and their strict JSON."""
