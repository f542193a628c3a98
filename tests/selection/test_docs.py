import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["trust.md", "selection.md"])
def test_the_pages_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert len(examples) == 2
    for example in examples:
        exec(example, {})
