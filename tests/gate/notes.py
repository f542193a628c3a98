"""Records of no particular type, for tests of the ledger's files."""

from custos.evidence.records import new_id, span_id, timestamp


def event(kind, **fields):
    return {"v": 1, "type": kind, "ts": timestamp(), "trace_id": new_id(), "span_id": span_id(), **fields}
