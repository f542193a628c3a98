"""`custos audit verify`: verify the local gate's ledger, even where a server's state lies beside it."""

import argparse

from custos.cli import verify


def main(argv: list[str]) -> int:
    if argv[:1] != ["verify"]:
        parser = argparse.ArgumentParser(prog="custos audit", description="Check the local gate's ledger.")
        parser.add_argument("action", choices=["verify"], help="takes the options of `custos verify`")
        parser.parse_args(argv)
    return verify.main(argv[1:], prog="custos audit verify")
