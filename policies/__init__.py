"""Stored policy versions, the editor, and previews on recorded traffic."""
