version: 1
id: demo
default: deny
rules:
  - id: no-secrets
    when: {tool: read_file, args.path: {suffix: .env}}
    decision: deny
    reason: secrets stay out of the model's context
  - id: read-workspace
    when: {tool: read_file, args.path: {under: /workspace}}
    decision: allow
  - id: search
    when: {tool: search_orders}
    decision: allow
  - id: small-refunds
    when: {tool: refund_order, args.amount: {lte: 50}}
    decision: allow
  - id: large-refunds
    when: {tool: refund_order}
    decision: needs_approval
    approval: {timeout: 30m}
    reason: a person signs off refunds over 50
  - id: outside-mail
    when: {tool: send_email}
    decision: needs_approval
    reason: mail to customers is read before it leaves
  - id: edits
    when: {tool: edit_file, args.path: {under: /workspace}}
    decision: needs_approval
    reason: changes to files are reviewed
tests:
  - {call: {tool: refund_order, args: {amount: 20}}, expect: allow}
  - {call: {tool: refund_order, args: {amount: 480}}, expect: needs_approval}
  - {call: {tool: read_file, args: {path: /workspace/../etc/passwd}}, expect: deny}
