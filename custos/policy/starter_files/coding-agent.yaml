# For coding agents, through `custos hook`. Everyday work in the workspace runs at once, the developer is asked
# about the rest, and what is catastrophic or switches this gate off is denied. The first rule that matches wins.
# The project's own code, once it runs, is not confined. See docs/coding-starter.md and docs/effects.md.
version: 1
id: coding-agent
default: needs_approval
approval: {by: user}
on_taint: rules
redact: true

# What counts as outside content: the web, pull requests, MCP servers, and other code that is given a URL.
taints_when:
  any_of:
    - effects: {some: {kind: [fetch, unknown], place: [outside, search]}}
    - effects: {some: &code-host {kind: fetch, place: remote, program: [gh, glab]}}
    - effects: {some: {kind: fetch, place: registry, task: [view, info, show, search]}}
    - effects: {some: {url: {exists: true}, place: outside}}
    - {effects: {some: {kind: [run_other, unknown]}}, args.command: {regex: 'https?://'}}

rules:
  - id: the-gate
    when: {effects: {some: {label: gate}}}
    decision: deny
    reason: it reaches Custos's own files, commands or server, or the settings that install its hook

  - id: catastrophic
    when:
      effects: {some: {any_of: [{label: vital}, {kind: discard, label: default_branch}]}}
    decision: deny
    reason: it destroys the workspace, its history, a home folder, a disk or the default branch

  - id: secrets
    when: {effects: {some: {label: secret}}}
    decision: needs_approval
    reason: it touches something that may hold secrets

  - id: sends-a-credential
    when:
      args: {has_credential: true}
      effects: {some: {kind: [fetch, change_remote], place: {ne: loopback}}}
    decision: needs_approval
    reason: it holds a credential, and leaves the machine

  - id: settings
    when: {effects: {some: {label: config}}}
    decision: needs_approval
    reason: it may change a file that controls git, CI, a shell, an editor or a coding agent

  - id: releases
    when: {effects: {some: {label: [release, default_branch]}}}
    decision: needs_approval
    reason: it deploys, releases or publishes, or pushes to the default branch

  - id: discards-work
    when: {effects: {some: {kind: discard}}}
    decision: needs_approval
    reason: it discards work that may have no other copy

  - id: after-injection
    when:
      taint: [high, critical]
      effects: {some: {kind: {ne: read}}}
    decision: needs_approval
    reason: the session read text that looks like a prompt injection, and this does more than read

  - id: leaves-after-outside-content
    when:
      taint: low
      effects:
        some:
          kind: [fetch, change_remote]
          # No stranger can see these requests, or choose where they go.
          not:
            any_of:
              - {place: loopback}
              - *code-host
              - {kind: fetch, place: remote, task: [fetch, pull, ls-remote]}
    decision: needs_approval
    reason: the session read outside content, and this leaves the machine

  - id: runs-what-it-fetched
    when:
      all_of:
        - effects: {some: {any_of: [*code-host, {kind: fetch, place: outside}]}}
        - effects: {some: {kind: write}}
        - effects: {some: {kind: run_project}}
    decision: needs_approval
    reason: it may save outside content and run it

  - id: everyday-work
    when:
      any_of:
        - taint: clean
        - effects: {none: {kind: run_project}}
      effects: &everyday
        every:
          any_of:
            - {kind: [read, write, delete], place: [workspace, temp, agent_notes]}
            - {kind: read, place: installed}
            - {kind: run_project}
            - {kind: fetch, place: [loopback, remote, search, registry]}
            - {kind: change_remote, program: git, task: push, place: remote}
            # A URL can carry data out, so list only hosts whose logs a stranger can't read.
            - kind: fetch
              url: {prefix: "https://"}
              host: [docs.python.org, developer.mozilla.org, nodejs.org, doc.rust-lang.org, docs.rs, go.dev,
                     docs.oracle.com, docs.ruby-lang.org, learn.microsoft.com, docs.github.com, git-scm.com,
                     docs.djangoproject.com, docs.pytest.org, docs.pydantic.dev, docs.astral.sh, react.dev,
                     nextjs.org, vuejs.org, vite.dev, vitest.dev, playwright.dev, www.typescriptlang.org,
                     docs.spring.io, docs.gradle.org, guides.rubyonrails.org, www.postgresql.org,
                     docs.docker.com, kubernetes.io, docs.aws.amazon.com, code.claude.com, docs.anthropic.com]
    decision: allow

  - id: runs-after-outside-content
    when: {effects: *everyday}
    decision: needs_approval
    approval: {by: user, lasts: until_new_content}
    reason: the session read outside content, and this runs the project's code

  - id: mcp-prompts
    when: {tool: prompts/get}
    decision: allow

  # The rules below only give the developer a better reason than the default.
  - id: changes-elsewhere
    when: {effects: {some: {kind: [change_remote, change_machine]}}}
    decision: needs_approval
    reason: it changes this machine, or something elsewhere

  - id: other-code
    when: {effects: {some: {kind: [run_other, install]}}}
    decision: needs_approval
    reason: it runs or installs code that is not the project's

  - id: not-followed
    when: {effects: {some: {kind: unknown}}}
    decision: needs_approval
    reason: Custos can't tell what it does

  - id: outside-the-workspace
    when: {effects: {some: {kind: [read, write, delete, fetch]}}}
    decision: needs_approval
    reason: it may reach outside the workspace

tests:
  - name: searches, and runs the tests
    call:
      tool: Bash
      args: {command: cd /repo && rg -n TODO src | head -20 && npm test 2>&1}
      context: &repo {workspace: /repo, home: /home/me, branch: fix}
    expect: allow
  - name: edits the workspace
    call: &edit {tool: Edit, args: {file_path: /repo/src/app.py}, context: *repo}
    expect: allow
  - name: pushes its own branch
    call: &push {tool: Bash, args: {command: git push -u origin fix}, context: *repo}
    expect: allow
  - name: a path that climbs out asks
    call: {tool: Read, args: {file_path: /repo/../etc/hosts}, context: *repo}
    expect: needs_approval
  - name: secrets ask
    call: {tool: Bash, args: {command: "git show HEAD:deploy/prod.env"}, context: *repo}
    expect: needs_approval
    rule: secrets
  - name: a resource of an MCP server asks
    call: {tool: resources/read, args: {uri: "db://customers"}, context: *repo}
    expect: needs_approval
  - name: the agent does not edit its own hooks
    call: {tool: Write, args: {file_path: /repo/.claude/settings.json}, context: *repo}
    expect: deny
  - name: the home folder stays
    call: {tool: Bash, args: {command: rm -rf ~}, context: *repo}
    expect: deny
  - name: after outside content, editing goes on
    call: *edit
    taint: low
    expect: allow
  - name: after outside content, a push asks
    call: *push
    taint: low
    expect: needs_approval
  - name: after an injection, editing asks
    call: *edit
    taint: high
    expect: needs_approval
