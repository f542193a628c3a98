"""What programs do, by family. `custos.shell.specs` explains the notation."""

from custos.shell.programs import (
    files,
    git,
    git_remotes,
    infrastructure,
    javascript,
    languages,
    network,
    python,
    system,
    text,
)
from custos.shell.specs import Entry

#: Each command, such as `git stash list`, and those that have subcommands.
COMMANDS: dict[str, Entry] = {}
PARENTS: set[str] = set()

for _family in (
    files,
    text,
    system,
    git,
    git_remotes,
    network,
    python,
    javascript,
    languages,
    infrastructure,
):
    for _key, _entry in _family.TABLE.items():
        _names = [""]
        for _choices in _key.split():
            PARENTS.update(_names)
            _names = [f"{name} {choice}".lstrip() for name in _names for choice in _choices.split("|")]
        COMMANDS.update(dict.fromkeys(_names, _entry))
PARENTS.discard("")
