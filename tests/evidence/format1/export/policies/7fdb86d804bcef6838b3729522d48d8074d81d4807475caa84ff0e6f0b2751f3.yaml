version: 1
id: office
rules:
  - "@import": common.yaml
  - {id: payments, when: {tool: pay}, decision: needs_approval, approval: {quorum: 2}}
  - {id: cap, when: {tool: search, args.limit: {gt: 100}}, decision: transform, set: {args.limit: 100}}
  - {id: everyday, when: {tool: [read, search]}, decision: allow}
