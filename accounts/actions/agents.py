from accounts.agents.actions import lock_all_agents as lock_all_agents
