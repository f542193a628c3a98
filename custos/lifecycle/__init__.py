"""A call's lifecycle, written once for every gate: decide, hold, claim, finish.

Each step is a function of a `State` and the time. It changes nothing, and returns a `Step`: the answer, the
records, and the changes that its gate must commit before it answers. docs/architecture.md follows one call.
"""
