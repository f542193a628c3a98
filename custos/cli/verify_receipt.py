"""`custos verify-receipt`: check the evidence for one call, and whether given arguments ran."""

import argparse
from pathlib import Path
from typing import Any

from custos.cli.verify import add_common_arguments, conclude, trusted_key
from custos.errors import InvalidInput
from custos.evidence.receipts import MAX_RECEIPT_BYTES, describe, verify_receipt
from custos.protocol import strictjson


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="custos verify-receipt", description="Verify a receipt. Exits 1 if it fails."
    )
    parser.add_argument(
        "file", metavar="FILE", help="a receipt from `custos receipt`, the dashboard or the API"
    )
    parser.add_argument("--args", metavar="JSON|@FILE", help="fail unless these arguments were released")
    add_common_arguments(parser)
    options = parser.parse_args(argv)
    with open(options.file, "rb") as file:
        data = file.read(MAX_RECEIPT_BYTES + 1)
    args = None if options.args is None else _claimed(options.args)
    return conclude(verify_receipt(data, trusted_key=trusted_key(options), args=args), describe, options)


def _claimed(text: str) -> dict[str, Any]:
    data = Path(text[1:]).read_bytes() if text.startswith("@") else text.encode(errors="surrogateescape")
    try:
        args = strictjson.loads(data)
    except InvalidInput as error:
        raise InvalidInput(f"--args: {error}") from None
    if not isinstance(args, dict):
        raise InvalidInput('--args must be a JSON object, such as {"path": "notes.txt"}')
    return args
