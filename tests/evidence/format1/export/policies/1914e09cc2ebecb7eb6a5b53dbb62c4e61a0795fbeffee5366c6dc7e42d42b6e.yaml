rules:
  - {id: no-deleting, when: {tool: delete}, decision: deny}
