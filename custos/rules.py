"""The public name of `DecisionPipeline`'s rule helpers."""

from custos.selection.rules import *  # noqa: F403
