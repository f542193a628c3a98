"""The ledger's formats, and the pure functions that seal and verify them."""
