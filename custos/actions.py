"""The public name of `DecisionPipeline`'s actions for refused calls."""

from custos.selection.actions import *  # noqa: F403
