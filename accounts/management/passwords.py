"""Asking for a new password on the terminal."""

import getpass

from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError

from accounts.models import User
from custos.errors import InvalidInput


def ask_password(user: User) -> str:
    try:
        password = getpass.getpass("Password: ")
        if password != getpass.getpass("Password (again): "):
            raise InvalidInput("The two passwords differ.")
        validate_password(password, user)
    except EOFError:
        raise InvalidInput("No password was given. Run this in a terminal.") from None
    except ValidationError as error:
        raise InvalidInput(" ".join(error.messages)) from None
    return password
