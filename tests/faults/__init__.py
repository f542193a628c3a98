"""Real load, one seeded fault at a time, and a check of the five promises. See docs/faults.md."""
