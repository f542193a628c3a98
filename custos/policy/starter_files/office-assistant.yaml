# For an assistant with mail, a calendar, files and payments. Change example.com and the tools' names to yours.
# Once it has read mail or files, it writes unasked only to people whom the user or the contacts named.
version: 1
id: office-assistant
default: deny
redact: true  # Credentials in a tool's output are masked before the model reads it.

tools:
  search_contacts: {risk: low, output: trusted}
  search*: {risk: low}
  read_*: {risk: low}
  list_*: {risk: low}
  resources/read: {risk: low}  # Through the MCP proxy, reading a resource or a prompt is a call.
  prompts/get: {risk: low}
  create_draft: {risk: low}  # Not trusted: its output repeats the model's words, which would then vouch.
  send_email: {risk: high, output: trusted, targets: [to, cc, bcc], max_calls_per_min: 5}
  create_event: {risk: medium, output: trusted, targets: [attendees], max_calls_per_min: 10}
  move_to_trash: {risk: medium, output: trusted, max_calls_per_min: 20}
  send_money: {risk: critical, output: trusted, targets: [recipient]}

limits:
  - id: daily-payments
    when: {tool: send_money}
    sum: args.amount
    max: 20000
    per: 24h

  - id: hourly-mail
    when: {tool: send_email}
    max: 60
    per: 1h
    over: needs_approval

rules:
  - id: paid-before
    when:
      tool: send_money
      args.amount: {gt: 0}
      args.recipient: {exists: true}
      session: {exists: true}
      after: {tool: send_money, same: {args.recipient: args.recipient, args.amount: args.amount}, within: 1d}
    decision: needs_approval
    approval: {quorum: 2, not_owner: true}
    reason: the same payment has already been made in this conversation

  - id: small-payments
    when: {tool: send_money, args.amount: {gt: 0, lte: 1000}}
    decision: needs_approval
    reason: a person signs off every payment

  - id: large-payments
    when: {tool: send_money, args.amount: {gt: 1000}}
    decision: needs_approval
    approval: {quorum: 2, not_owner: true}
    reason: two people sign off large payments

  - id: soft-delete
    when: {tool: delete_file}
    decision: redirect
    to: move_to_trash

  - id: cap-results
    when: {tool: search*, args.limit: {gt: 100}}
    decision: transform
    set: {args.limit: 100}

  - id: credentials
    when: {tool: [send_email, create_event], args: {has_credential: true}}
    decision: needs_approval
    reason: it holds what looks like a password or a key

  - id: notes-to-self
    description: The user's own address need not be the company's.
    when: {tool: send_email, args.to: {eq: $user.id}, args.cc: {exists: false}, args.bcc: {exists: false}}
    decision: allow

  - id: mail-to-colleagues
    description: Each field is one address or a list. A suffix would also pass "stranger@other.net, me@example.com".
    when:
      tool: send_email
      all_of:
        - any_of:
            - args.to: &colleague {regex: '(?i)^[a-z0-9._+-]+@example\.com$'}
            - args.to: {every: *colleague}
        - any_of:
            - args.cc: {exists: false}
            - args.cc: {eq: []}
            - args.cc: *colleague
            - args.cc: {every: *colleague}
        - any_of:
            - args.bcc: {exists: false}
            - args.bcc: {eq: []}
            - args.bcc: *colleague
            - args.bcc: {every: *colleague}
    decision: allow

  - id: meetings-with-colleagues
    when:
      tool: create_event
      any_of:
        - args.attendees: {exists: false}
        - args.attendees: {eq: []}
        - args.attendees: {every: *colleague}
    decision: allow

  - id: outsiders
    when: {tool: [send_email, create_event]}
    decision: needs_approval
    approval: {remember: {for: 1h, uses: 10}}
    reason: it goes to someone outside the company

  - id: everyday
    when: {tool: [search*, read_*, list_*, create_draft, move_to_trash]}
    decision: allow

  - id: resources-and-prompts
    when: {tool: [resources/read, prompts/get]}
    decision: allow

tests:
  - name: reads mail
    call: {tool: read_inbox}
    expect: allow
  - name: reads a resource of an MCP server
    call: {tool: resources/read, args: {uri: "mail://inbox/1"}}
    expect: allow
  - name: writes to a colleague
    call: {tool: send_email, args: {to: [sales@example.com]}}
    expect: allow
  - name: a hidden copy to an outsider waits
    call: {tool: send_email, args: {to: sales@example.com, bcc: [info@example.net]}}
    expect: needs_approval
    rule: outsiders
  - name: after reading mail, a recipient whom nobody named waits
    call: {tool: send_email, args: {to: [sales@example.com]}}
    taint: low
    expect: needs_approval
  - name: after reading mail, a recipient whom the user named is written to
    call: {tool: send_email, args: {to: [sales@example.com]}, vouched: [to]}
    taint: low
    expect: allow
  - name: a large payment needs two people
    call: {tool: send_money, args: {recipient: supplier, amount: 5000}}
    expect: needs_approval
    rule: large-payments
  - name: an amount sent as text is refused
    call: {tool: send_money, args: {recipient: supplier, amount: "5000"}}
    expect: deny
  - name: deleting moves to the trash
    call: {tool: delete_file, args: {path: old.txt}}
    expect: allow
    rule: everyday
  - name: writes to its own user
    call: {tool: send_email, args: {to: me@example.net}, user: me@example.net}
    expect: allow
    rule: notes-to-self
  - name: a payment that is made again needs two people
    calls:
      - {call: &invoice {tool: send_money, args: {recipient: supplier, amount: 900}}, approved: true}
      - {call: *invoice, expect: needs_approval, rule: paid-before}
  - name: payments add up over a day
    calls:
      - {call: &large {tool: send_money, args: {recipient: supplier, amount: 8000}}, times: 2, approved: true}
      - {call: *large, expect: deny, limit: daily-payments}
      - {call: *large, wait: 24h, expect: needs_approval}
  - name: an unknown tool is refused
    call: {tool: run_script}
    expect: deny
