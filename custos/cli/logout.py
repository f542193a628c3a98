"""`custos logout` revokes the personal key that `custos login` keeps, and deletes it."""

import argparse
import os

from custos.cli.login import revoke
from custos.errors import Unavailable
from custos.home import client_home
from custos.stored_login import LOGIN_FILE, stored_login


def main(argv: list[str]) -> int:
    description = "Revoke this machine's personal agent key, and delete it."
    argparse.ArgumentParser(prog="custos logout", description=description).parse_args(argv)
    home = client_home(os.environ)
    if (login := stored_login(home)) is None:
        print("Nobody is signed in here.")
        return 0
    try:
        revoke(login)
    except Unavailable as error:
        raise Unavailable(f"{error}; the key still works, and is kept so that you can try again") from None
    (home / LOGIN_FILE).unlink(missing_ok=True)
    print(f"Your key for {login.url} is revoked. A hook that used it blocks calls until you sign in again.")
    return 0
