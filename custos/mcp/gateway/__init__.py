"""`custos proxy --config`: several MCP servers served as one, each through a relay of its own."""
