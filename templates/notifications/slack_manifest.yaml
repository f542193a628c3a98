display_information:
  name: Custos
  description: Approve or deny the tool calls of AI agents.
features:
  bot_user:
    display_name: Custos
  slash_commands:
    - command: /custos
      description: Link your Slack account to Custos
      usage_hint: link CODE
oauth_config:
  scopes:
    bot:
      - chat:write
      - commands
settings:
  socket_mode_enabled: true
  interactivity:
    is_enabled: true
  token_rotation_enabled: false
