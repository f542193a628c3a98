"""The agent's side of trust: scanning content, vouching for arguments, and `TrustBoundary`.

Nothing is imported here, so that a hook which only scans starts quickly.
"""
