import re
from pathlib import Path

import pytest

from custos.policy import lint, load_policy, run_tests
from custos.policy.operators import OPERATORS

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "source",
    [each for page in ("policies", "limits", "engines") for each in examples(f"{page}.md", "yaml")],
    ids=len,
)
def test_a_documented_policy_is_clean_and_passes_its_tests(source):
    policy = load_policy(source)
    assert lint(policy) == [] and all(result.passed for result in run_tests(policy))


def test_the_python_example_runs_and_every_operator_is_documented():
    exec(examples("policies.md", "python")[0], {})
    assert all(f"`{name}`" in (DOCS / "policies.md").read_text() for name in OPERATORS)
