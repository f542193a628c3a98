"""The frameworks are heavy and conflict, so their tests and benchmarks run in environments of their own."""

import os
from pathlib import Path

from benchmarks.harness import peer_python

ROOT = Path(__file__).parents[2]
#: What the library imports, and what runs the tests.
BASE = (
    *("cryptography", "google-re2", "httpx", "msgspec", "pynacl", "pyyaml", "websockets"),
    *("pytest", "pytest-timeout"),
)
#: The lowest release that each extra allows.
RELEASES = {
    "anthropic": "anthropic==2.25.0",
    "autogen": "autogen-agentchat==0.7.5",
    "crewai": "crewai==1.15.44",
    "gemini": "google-genai==3.12.0",
    "haystack": "haystack-ai==3.4.1",
    "langchain": "langchain==1.7.1",
    "llama_index": "llama-index-core==0.14.26",
    "openai": "openai==3.77.0",
    "openai_agents": "openai-agents==0.30.0",
    "pydantic_ai": "pydantic-ai-slim==2.85.0",
}
#: The newest, where that is another.
NEWEST = {"crewai": "crewai==1.15.56", "haystack": "haystack-ai==3.6.0"}
QUIET = {
    "ANONYMIZED_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TESTING": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "HAYSTACK_AUTO_TRACE_ENABLED": "false",
    "HAYSTACK_TELEMETRY_ENABLED": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}


def python_for(framework, newest=False):
    """CrewAI needs an old `openai` and the newest Haystack a new one, so three environments hold them all."""
    if framework == "crewai" and newest:
        return peer_python("newest-crewai", *BASE, NEWEST["crewai"])
    if framework == "crewai" or (framework == "haystack" and not newest):
        return peer_python("lowest-crewai", *BASE, RELEASES["crewai"], RELEASES["haystack"])
    pins = [pin for name, pin in (RELEASES | NEWEST).items() if name != "crewai"]
    return peer_python("newest-frameworks", *BASE, *pins)


def environment(folder):
    """Nothing of the developer's: no API key, proxy or home folder."""
    own = {"HOME": str(folder), "CUSTOS_HOME": str(Path(folder, "custos")), "PYTHONPATH": str(ROOT)}
    return {"PATH": os.environ["PATH"], **QUIET, **own}
