"""Every change to users, groups and agents. Each checks the right of `by`, and records itself."""

from accounts.agents.actions import (
    add_agent,
    change_agent,
    issue_agent_key,
    lock_all_agents,
    pause_agent,
    pause_all,
    reset_session,
    revoke_agent_keys,
)
from accounts.signin.actions import (
    connect_identity,
    disconnect_identity,
    queue_password_mail,
    remove_second_factor,
)
from accounts.users.actions import (
    add_first_admin,
    add_group,
    add_user,
    change_user,
    deactivate_user,
    delete_group,
    invite_user,
    reactivate_user,
    set_group_policy,
    set_password,
)
from accounts.users.erasing import erase_user
from accounts.users.tokens import issue_user_token, revoke_user_token

__all__ = [
    "add_agent",
    "add_first_admin",
    "add_group",
    "add_user",
    "change_agent",
    "change_user",
    "connect_identity",
    "deactivate_user",
    "delete_group",
    "disconnect_identity",
    "erase_user",
    "invite_user",
    "issue_agent_key",
    "issue_user_token",
    "lock_all_agents",
    "pause_agent",
    "pause_all",
    "queue_password_mail",
    "reactivate_user",
    "remove_second_factor",
    "reset_session",
    "revoke_agent_keys",
    "revoke_user_token",
    "set_group_policy",
    "set_password",
]
