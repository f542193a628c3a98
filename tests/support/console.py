"""The other end of `Instance.python`: runs each line's code in Django and prints its result."""

import functools
import json
import os
import sys
import traceback
from io import StringIO

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "custos_site.settings"
django.setup()

from django.contrib.auth.hashers import get_hasher  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.db import connection  # noqa: E402

from accounts.actions import add_agent, add_user, issue_user_token  # noqa: E402
from accounts.links import login_link  # noqa: E402
from accounts.models import Agent, User  # noqa: E402
from custos.evidence.records import COMMAND_LINE  # noqa: E402
from policies.actions import publish  # noqa: E402

AT_HAND = (Agent, StringIO, User, add_agent, add_user, call_command, issue_user_token, login_link, publish)

# Hashing is slow on purpose, so users with the same password share one hash.
hasher = get_hasher()
hasher.salt, hasher.encode = functools.cache(hasher.salt), functools.cache(hasher.encode)

answers, sys.stdout = sys.stdout, sys.stderr
for line in sys.stdin:
    code, given = json.loads(line)
    names = {**{thing.__name__: thing for thing in AT_HAND}, "BY": COMMAND_LINE, "result": None, **given}
    try:
        exec(code, names)
        answer = json.dumps([None, names["result"]])
    except Exception:
        answer = json.dumps([traceback.format_exc(), None])
    connection.close()
    print(answer, file=answers, flush=True)
