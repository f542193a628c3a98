"""Hooks gate a coding agent (the host), which runs a command of ours before and after each tool.

`client` passes an event to the resident `helper`, or to `standalone` while there is none. Both call
`invocation.run`, which has one of `hosts` read the event, and a `session.Session` handle it.
"""
