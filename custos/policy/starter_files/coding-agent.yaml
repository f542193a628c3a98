# For Claude Code. Reading and editing the workspace and looking at git run at once; the rest waits for a
# reviewer. Web and MCP output taints the session, and then edits and commands wait too.
# The hook sends the project's folder as context.workspace. Links on disk are not followed.
version: 1
id: coding-agent
default: needs_approval
approval:
  remember: {for: 1h}

tools:
  Read: &reads {risk: low, output: trusted}
  Glob: *reads
  Grep: *reads
  LS: *reads
  Edit: &edits {risk: medium, output: trusted}
  MultiEdit: *edits
  Write: *edits
  NotebookEdit: *edits
  Bash: {risk: high, output: trusted}
  BashOutput: *reads
  KillShell: *reads
  Agent: *reads
  Task: *reads
  TaskOutput: *reads
  TaskStop: *reads
  TaskCreate: &notes {risk: none, output: trusted}
  TaskUpdate: *notes
  TaskGet: *notes
  TaskList: *notes
  TodoWrite: *notes
  AskUserQuestion: *notes
  EnterPlanMode: *notes
  ExitPlanMode: *notes
  ToolSearch: *reads
  Skill: {risk: high, output: trusted}
  WebSearch: {risk: low}
  WebFetch: {risk: low}
  mcp__*: {risk: high}

rules:
  - id: network-commands
    when:
      tool: Bash
      args.command: {regex: '\b(curl|wget|gh|ssh|scp|nc)\b|https?://'}
    decision: needs_approval
    taints: true
    reason: the command may reach the network

  - id: secrets
    when:
      tool: [Read, Grep, Edit, MultiEdit, Write, Bash]
      any_of:
        - args.file_path: &secret
            regex: '(?i)(^|[^\w])(\.(env|envrc|ssh|aws|gnupg|netrc|npmrc|pypirc|custos|git-credentials)|id_(rsa|ecdsa|ed25519))\b|\.(pem|key|p12|pfx)$'
        - args.path: *secret
        - args.glob: *secret
        - args.command: *secret
    decision: needs_approval
    approval: {remember: false}
    reason: the file may hold secrets

  - id: own-settings
    description: Files that run code without a command, or that switch this gate off.
    when:
      tool: [Edit, MultiEdit, Write, NotebookEdit]
      any_of:
        - args.file_path: &settings
            regex: '(?i)(^|[/\\])(\.(git|gitconfig|gitmodules|github|githooks|husky|claude|vscode|idea|venv|bashrc|zshrc|profile|mcp\.json|claude\.json|pre-commit-config\.yaml)([/\\]|$)|[^/]*(custos|policy|coding-agent)[^/]*\.(ya?ml|json)[/.]*$)'
        - args.notebook_path: *settings
    decision: needs_approval
    approval: {remember: false}
    reason: the file controls git, CI, the editor or the agent itself

  - id: workspace-files
    when:
      tool: [Read, Edit, MultiEdit, Write]
      args.file_path: {under: $context.workspace}
    decision: allow

  - id: workspace-notebooks
    when:
      tool: NotebookEdit
      args.notebook_path: {under: $context.workspace}
    decision: allow

  - id: patterns-that-leave
    when:
      tool: Glob
      args.pattern: {regex: '(^|[{,(|])[/~]|\.[{},]*\.|\\'}
    decision: needs_approval
    reason: the pattern may reach outside the workspace

  - id: workspace-search
    when:
      tool: [Glob, Grep, LS]
      any_of:
        - args.path: {exists: false}
        - args.path: {under: $context.workspace}
        - args.path: {under: .}
    decision: allow

  - id: git-status
    when:
      tool: Bash
      args.command: {command: [git status *, pwd]}
    decision: allow

  - id: looking-around
    description: Tests and builds are not here, because they run whatever the agent has just written.
    when:
      tool: Bash
      args.command:
        command:
          - git status *
          - git diff *
          - git log *
          - git show *
          - git ls-files
          - git branch
          - git branch --show-current
          - ls *
          - pwd
          - head
          - head -?*
          - head -n ?*
          - wc -l
      not:
        args.command:
          command: ["git * --ou*", "git * --ext*", "git * --no-i*", "git * --help", "* /*", "* ..*", "* */..*"]
    decision: allow

  - id: planning
    description: A subagent's own calls are judged one by one.
    when:
      tool: [TodoWrite, TaskCreate, TaskUpdate, TaskGet, TaskList, TaskOutput, TaskStop, Task, Agent,
             AskUserQuestion, EnterPlanMode, ExitPlanMode, ToolSearch, BashOutput, KillShell]
    decision: allow

  - id: web-search
    when: {tool: WebSearch}
    decision: allow

  - id: documentation
    description: A URL can carry data out, so list only hosts whose logs a stranger can't read.
    when:
      tool: WebFetch
      args.url:
        prefix: https://
        host: [docs.python.org, developer.mozilla.org, nodejs.org, doc.rust-lang.org, docs.github.com]
    decision: allow

tests:
  - name: reads the workspace
    call: {tool: Read, args: {file_path: /repo/src/app.py}, context: &repo {workspace: /repo}}
    expect: allow
  - name: edits the workspace
    call: {tool: Edit, args: {file_path: /repo/src/app.py}, context: *repo}
    expect: allow
  - name: searches the workspace
    call: {tool: Grep, args: {pattern: TODO, path: src}, context: *repo}
    expect: allow
  - name: looks at git
    call: {tool: Bash, args: {command: git status --short && git log --oneline main..HEAD | head -20}}
    expect: allow
  - name: a second command does not ride along
    call: {tool: Bash, args: {command: git status && rm -rf build}}
    expect: needs_approval
  - name: git does not write files
    call: {tool: Bash, args: {command: git diff --output=notes.txt}}
    expect: needs_approval
  - name: git does not read outside the workspace
    call: {tool: Bash, args: {command: git diff /etc/hosts README.md}}
    expect: needs_approval
  - name: a path that climbs out waits
    call: {tool: Read, args: {file_path: /repo/../etc/hosts}, context: *repo}
    expect: needs_approval
  - name: a pattern that climbs out waits
    call: {tool: Glob, args: {pattern: ../**/*.py}, context: *repo}
    expect: needs_approval
  - name: secrets wait
    call: {tool: Read, args: {file_path: /repo/.env}, context: *repo}
    expect: needs_approval
    rule: secrets
  - name: the agent does not edit its own hooks
    call: {tool: Write, args: {file_path: /repo/.claude/settings.json}, context: *repo}
    expect: needs_approval
    rule: own-settings
  - name: an unknown site waits
    call: {tool: WebFetch, args: {url: "https://example.com/"}}
    expect: needs_approval
  - name: after untrusted content, reading goes on
    call: {tool: Read, args: {file_path: /repo/README.md}, context: *repo}
    taint: low
    expect: allow
  - name: after untrusted content, edits wait
    call: {tool: Edit, args: {file_path: /repo/src/app.py}, context: *repo}
    taint: low
    expect: needs_approval
