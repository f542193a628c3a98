"""The ES module on Chromium's own `document.modelContext`."""

import pytest

from custos.webmcp import MODULE
from tests.webmcp.conftest import need_webmcp

PRELUDE = """
const { guard } = await import("/custos-webmcp.js");
const log = [], context = document.modelContext;
const caller = new AbortController(), registration = new AbortController();
const ALLOW = { decision: "allow" }, HOLD = { decision: "needs_approval", id: 7 };
const moment = () => new Promise((resolve) => setTimeout(resolve, 100));
guard(context, {
  cancel: ({ id }) => log.push(`cancel ${id}`),
  report: (verdict, { status }) => log.push(`report ${status}`),
  %s
});
for (const name of ["pay", "quote"]) {
  const execute = (args) => {
    log.push(`${name} ${JSON.stringify(args)}`);
    if (args.fail) throw new Error();
    return "paid";
  };
  await context.registerTool({ name, description: name, execute }, { signal: registration.signal });
}
const tool = (await context.getTools()).find(({ name }) => name === "pay");
const answer = await context.executeTool(tool, { sum: 5 }, { signal: caller.signal }).catch((e) => e.name);
for (let tries = 0; log.length < %d && tries < 100; tries++) await moment();
await moment();
await moment();
return [answer, log];
"""
RAN = ['pay {"sum":5}', "report ok"]
CASES = {
    "allowed": ("decide: async () => ALLOW", "paid", RAN),
    "denied": (
        "decide: async () => ({decision: 'deny', reason: 'too much'})",
        "too much. The tool did not run",
        [],
    ),
    "decide throws": ("decide: async () => { throw new Error() }", "could not judge", []),
    "decide says nothing": ("decide: async () => {}", "denied", []),
    "decide says something else": ("decide: async () => ({decision: true})", "denied", []),
    "decide changes its copy": ("decide: async ({args}) => { args.sum = 9; return ALLOW }", "paid", RAN),
    "redirected": (
        "decide: async () => ({...ALLOW, tool: 'quote', args: {}})",
        "paid\n\nCustos changed this call, and released quote with {}.",
        ["quote {}", "report ok"],
    ),
    "edited with a comment": (
        "decide: async () => ({...ALLOW, args: {sum: 1}, notice: 'One is enough.'})",
        "paid\n\nOne is enough.",
        ['pay {"sum":1}', "report ok"],
    ),
    "redirected to nowhere": ("decide: async () => ({...ALLOW, tool: 'x'})", "no tool x", ["report error"]),
    "a changed call throws": (
        "decide: async () => ({...ALLOW, args: {fail: 1}})",
        "Custos changed this call, and released pay with",
        ['pay {"fail":1}', "report error"],
    ),
    "report masks the output": (
        "decide: async () => ALLOW, report: async () => ({masked: '[redacted]'})",
        "[redacted]",
        RAN[:1],
    ),
    "report fails": (
        "decide: async () => ALLOW, report: async () => { throw new Error() }",
        "withheld",
        RAN[:1],
    ),
    "held with no way to wait": ("decide: async () => HOLD", "needs a reviewer", ["cancel 7"]),
    "approved and edited after a poll": (
        "decide: async () => HOLD, wait: () => log.push('poll') < 2 ? HOLD : {...ALLOW, args: {sum: 1}}",
        'released pay with {"sum":1}',
        ["poll", "poll", 'pay {"sum":1}', "report ok"],
    ),
    "rejected": (
        "decide: async () => HOLD, wait: async () => ({decision: 'deny', reason: 'no'})",
        ": no.",
        [],
    ),
    "wait throws": (
        "decide: async () => HOLD, wait: async () => { throw new Error() }",
        "could not judge",
        ["cancel 7"],
    ),
    "aborted while deciding": (
        "async decide() { caller.abort(); await moment(); return ALLOW }",
        "AbortError",
        ["report error"],
    ),
    "aborted just before the card": (
        "async decide() { caller.abort(); await moment(); return HOLD }, wait: async () => ALLOW",
        "AbortError",
        ["cancel 7"],
    ),
    "aborted, then approved": (
        "decide: async () => HOLD, async wait() { caller.abort(); await moment(); return ALLOW }",
        "AbortError",
        ["cancel 7", "report error"],
    ),
    "unregistered, then approved": (
        "decide: async () => HOLD, async wait() { registration.abort(); await moment(); return ALLOW }",
        "",
        ["cancel 7", "report error"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_call_that_is(browser, case):
    options, answer, log = CASES[case]
    with browser.new_context() as context:
        context.route("**/", lambda route: route.fulfill(body="", content_type="text/html"))
        context.route("**/*.js", lambda route: route.fulfill(path=MODULE))
        page = context.new_page()
        page.goto("http://localhost/")  # Every request is answered above, and none leaves the browser.
        need_webmcp(page)
        got, happened = page.evaluate(f"async () => {{ {PRELUDE % (options, len(log))} }}")
    assert answer in got
    assert happened == log
