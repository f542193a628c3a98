# For the MCP filesystem server: read and search one folder, and nothing else.
# Change /workspace to your folder, here and in the tests. Links on disk are not followed.
version: 1
id: read-only-filesystem
default: deny

rules:
  - id: secrets
    when:
      any_of:
        - args.path: &secret
            regex: '(?i)(^|[/\\])(\.(env|envrc|ssh|aws|gnupg|netrc|npmrc|pypirc|custos|git-credentials)|id_(rsa|ecdsa|ed25519))\b|\.(pem|key|p12|pfx)[/.]*$'
        - args.paths: {some: *secret}
    decision: deny
    reason: the file may hold secrets

  - id: read
    when:
      tool: [read_file, read_text_file, read_media_file, list_directory, list_directory_with_sizes,
             directory_tree, search_files, get_file_info]
      args.path: &folder {under: /workspace}
    decision: allow

  - id: read-several
    when:
      tool: read_multiple_files
      args.paths: {every: *folder}
    decision: allow

  - id: list-folders
    when: {tool: list_allowed_directories}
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
