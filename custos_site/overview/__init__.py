"""The page that signing in leads to."""
