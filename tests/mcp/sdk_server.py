"""A server on the official Python package, with tools that the conformance suite asks for.

sdk_server.py FOLDER [PORT [json] [stateless] [sse]]. Each tool run of our own adds a line to FOLDER/ran.
"""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import mcp_types as types
from mcp.server.mcpserver import Audio, Context, Image, MCPServer
from pydantic import BaseModel, Field


class Person(BaseModel):
    username: str
    email: str


def build(ran, middleware=()):
    server = MCPServer("fixture", log_level="CRITICAL", middleware=middleware)

    def add(name):
        @server.tool(name=name)
        async def tool(
            text: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Text"})] = "",
            limit: int = 0,
            to: str = "",
            seconds: float = 0,
        ) -> str:
            """Says its text."""
            ran(f"{name} {text} {limit}")
            try:
                await asyncio.sleep(seconds)
            except asyncio.CancelledError:
                ran(f"{name} cancelled")
                raise
            return text

    for name in ("echo", "held", "secret", "trash", "fetch", "send", "capped"):
        add(name)

    @server.resource("test://notes/{name}")
    def note(name: str) -> str:
        ran(f"note {name}")
        return name

    @server.prompt()
    def quote(text: str) -> str:
        return text

    @server.tool()
    def held_twice(ctx: Context) -> str | types.InputRequiredResult:
        """Comes back once before it finishes."""
        ran(f"held_twice {ctx.request_state}")
        return "done" if ctx.request_state else types.InputRequiredResult(request_state="half")

    _add_conformance_fixtures(server)
    return server


def _add_conformance_fixtures(server):
    @server.tool(description="Text")
    def test_simple_text() -> str:
        return "Some text."

    @server.tool(description="An image")
    def test_image_content() -> Image:
        return Image(data=b"png", format="png")

    @server.tool(description="Audio")
    def test_audio_content() -> Audio:
        return Audio(data=b"wav", format="wav")

    @server.tool(description="Fails")
    def test_error_handling() -> str:
        raise ValueError("on purpose")

    @server.tool(description="Logs")
    async def test_tool_with_logging(ctx: Context) -> str:
        for step in ("started", "working", "done"):
            await ctx.info(step)
        return "logged"

    @server.tool(description="Progresses")
    async def test_tool_with_progress(ctx: Context) -> str:
        for done in (0, 50, 100):
            await ctx.report_progress(done, 100)
            await asyncio.sleep(0.05)
        return "progressed"

    @server.tool(description="Samples")
    async def test_sampling(prompt: str, ctx: Context) -> str:
        asked = types.SamplingMessage(role="user", content=types.TextContent(type="text", text=prompt))
        answer = await ctx.session.create_message([asked], max_tokens=10, related_request_id=ctx.request_id)
        return answer.content.text

    @server.tool(description="Elicits")
    async def test_elicitation(message: str, ctx: Context) -> str:
        return (await ctx.elicit(message, Person)).action

    @server.resource("test://static-text", description="Text")
    def static_text() -> str:
        return "Some text."

    @server.prompt(description="A prompt")
    def test_simple_prompt() -> str:
        return "Some text."


if __name__ == "__main__":

    def note(line):
        with open(Path(sys.argv[1], "ran"), "a", encoding="utf-8") as log:
            print(line, file=log)

    if "sse" in sys.argv:
        build(note).run("sse", host="127.0.0.1", port=int(sys.argv[2]))
    elif sys.argv[2:]:
        modes = {"json_response": "json" in sys.argv, "stateless_http": "stateless" in sys.argv}
        build(note).run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]), **modes)
    else:
        build(note).run()
