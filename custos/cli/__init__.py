"""Commands that need no server. Each module has `main(argv) -> int`."""
