"""The time that each adapter adds to a call: the framework's own loop, with a local gate and without."""

import json
import subprocess
import tempfile
from collections.abc import Iterable

from benchmarks.harness import Row
from tests.adapters.environments import environment, python_for

#: Each framework's module of checks, and the class there whose loop is timed.
LOOPS = [
    ("openai", "TestChat", "OpenAI chat"),
    ("openai", "TestResponsesStream", "OpenAI Responses, streamed"),
    ("anthropic", "TestManualLoop", "Anthropic"),
    ("gemini", "TestAutomaticCalling", "Gemini"),
    ("langchain", "TestMiddleware", "LangChain"),
    ("crewai", "TestCrew", "CrewAI"),
    ("autogen", "TestTools", "AutoGen"),
    ("llama_index", "TestAgent", "LlamaIndex"),
    ("haystack", "TestAgent", "Haystack"),
    ("openai_agents", "TestRun", "OpenAI Agents"),
    ("pydantic_ai", "TestAgent", "pydantic-ai"),
]
SIZES = {"200 B": 200, "1 MB": 10**6}


def run(quick: bool) -> Iterable[Row]:
    for framework, loop, title in LOOPS:
        words = [framework, loop, "0.5" if quick else "2.5", *map(str, SIZES.values())]
        with tempfile.TemporaryDirectory() as folder:
            done = subprocess.run(
                [python_for(framework), "-m", "tests.adapters.inside.timing", *words],
                env=environment(folder),
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                check=True,
            )
        results = json.loads(done.stdout.splitlines()[-1])
        for size, (plain, added, low, high) in zip(SIZES, results, strict=True):
            beside = f"95%: {low:.1f} to {high:.1f}; ungated: {plain:.1f}"
            yield Row(
                f"{title}: added per call, {size} of output ({beside})", added, "ms", lower_is_better=True
            )
