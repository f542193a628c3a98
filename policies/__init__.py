"""Stored policy versions, the editor, and previews on recorded recorded_calls."""
