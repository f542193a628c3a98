"""What the pages of every app share: error pages, and helpers for forms."""
