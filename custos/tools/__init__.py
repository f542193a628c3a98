"""What MCP tools' definitions tell: which a model may see, a first policy, and mistakes in one."""
