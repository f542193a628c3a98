"""Pages. Each authorises, parses, and hands the change to `accounts.actions`."""
