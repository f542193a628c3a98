"""`custos policy publish` and `list`. They act through the admin API, here or on another machine."""

from argparse import ArgumentParser
from base64 import b64encode
from pathlib import Path
from typing import Any

from custos.cli.admin import Api, remark, run_remotely
from custos.policy import lint, load_policy_file


def main(argv: list[str]) -> int:
    parser = ArgumentParser("custos policy", description="Publish and list the server's policies.")
    add_verbs(parser.add_subparsers(dest="verb", required=True))
    return run_remotely(parser, argv)


def add_verbs(verbs: Any) -> None:
    publish = verbs.add_parser("publish", help="make a file its policy's current version")
    publish.add_argument("file", type=Path)
    publish.add_argument("--note", default="", help="why, for the policy's history")
    publish.add_argument(
        "--with-importers", action="store_true", help="also republish the policies that import it"
    )
    publish.set_defaults(act=_publish)
    verbs.add_parser("list", help="print each policy's id and current version").set_defaults(act=_list)


def _publish(api: Api, file: Path, note: str, with_importers: bool, **_: Any) -> None:
    policy = load_policy_file(file)
    files = [b64encode(data).decode() for _, data in policy.sources]
    done = api(
        "PUT", "policies/<path:name>", policy.id, files=files, note=note, with_importers=with_importers
    )
    for warning in [*lint(policy), *done["warnings"]]:  # Only here are the files' names known.
        remark(f"warning: {warning}")
    for name in done["left_behind"]:
        remark(f"warning: {name} still imports an older version; add --with-importers")
    print("published" if done["changed"] else "unchanged", done["id"], done["hash"])


def _list(api: Api, **_: Any) -> None:
    for policy in api("GET", "policies")["items"]:
        print(f"{policy['id']}\t{policy['hash']}")
        for name in policy["outdated_imports"]:
            remark(f"warning: {policy['id']} imports an older version of {name}")
