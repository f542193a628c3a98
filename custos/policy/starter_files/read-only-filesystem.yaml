# For the MCP filesystem server: read and search one folder, and nothing else.
# Change /workspace to your folder, here and in the tests. Behind `custos proxy` over stdio, symbolic links are
# judged by where they lead.
version: 1
id: read-only-filesystem
default: deny
redact: true

rules:
  - id: secrets
    when: {effects: {some: {label: [secret, gate]}}}
    decision: deny
    reason: the file may hold secrets

  - id: read
    when:
      tool: [read_file, read_text_file, read_media_file, read_multiple_files, list_directory,
             list_directory_with_sizes, directory_tree, search_files, get_file_info, resources/read]
      effects: {every: {kind: read, path: {under: /workspace}}}
    decision: allow

  - id: no-files
    when: {tool: [list_allowed_directories, prompts/get]}
    decision: allow

tests:
  - name: reads a file in the folder
    call: {tool: read_text_file, args: {path: /workspace/notes.md}}
    expect: allow
  - name: reads several
    call: {tool: read_multiple_files, args: {paths: [/workspace/a.md, /workspace/b.md]}}
    expect: allow
  - name: one file outside spoils the call
    call: {tool: read_multiple_files, args: {paths: [/workspace/a.md, /etc/hosts]}}
    expect: deny
  - name: a path does not climb out
    call: {tool: read_text_file, args: {path: /workspace/../etc/hosts}}
    expect: deny
  - name: secrets stay unread
    call: {tool: read_text_file, args: {path: /workspace/.env}}
    expect: deny
    rule: secrets
  - name: nothing is written
    call: {tool: write_file, args: {path: /workspace/notes.md, content: hello}}
    expect: deny
  - name: a link does not lead out
    call: {tool: read_text_file, args: {path: /workspace/out/hosts}, context: {links: {/workspace/out: /etc}}}
    expect: deny
  - name: reads a resource in the folder
    call: {tool: resources/read, args: {uri: "file:///workspace/notes.md"}}
    expect: allow
  - name: a resource is no way to a secret
    call: {tool: resources/read, args: {uri: "file:///workspace/prod.env"}}
    expect: deny
