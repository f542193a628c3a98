"""MCP: a proxy in front of any server (`custos proxy`), and a guard inside one (`custos.mcp.guard`)."""
