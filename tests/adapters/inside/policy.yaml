version: 1
id: adapters
default: allow
redact: {patterns: ['PIN-[0-9]+']}
tools:
  fetch: {risk: low}
  "*_search": {risk: low}
  send_email: {risk: high, targets: [to], output: trusted}
  "code_*": {risk: low}
  "*new*": {risk: low}
  mcp_list_tools: {risk: low}
  program: {risk: low}
  "*": {risk: low, output: trusted}
rules:
  - {id: no-deleting, when: {tool: delete_file}, decision: deny, reason: files are kept}
  - {id: payments, when: {tool: send_money}, decision: needs_approval}
  - {id: cap, when: {tool: search, args.limit: {gt: 100}}, decision: transform, set: {args.limit: 100}}
  - {id: safer, when: {tool: explode, args.path: big}, decision: transform, set: {args.path: small}}
  - {id: soft-delete, when: {tool: purge}, decision: redirect, to: trash}
  - {id: elsewhere, when: {tool: wipe}, decision: redirect, to: archive}
  - {id: no-rm, when: {tool: shell, args.commands: {some: {prefix: rm}}}, decision: deny}
  - {id: no-removal, when: {tool: apply_patch, args.type: delete_file}, decision: deny}
  - {id: no-clicking, when: {tool: computer}, decision: deny}
  - {id: no-video, when: {tool: [video_read, video_metadata, tool_search, teleport]}, decision: deny}
