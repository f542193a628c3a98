"""A database put back from a backup has forgotten later claims, uses and revocations."""

from custos.evidence.signing import BadEvidence
from ledger import checkpoint_file


def suspected() -> bool:
    """Whether the checkpoint kept outside the database is ahead of it, or can't be read."""
    try:
        return bool(checkpoint_file.compare()[1])
    except BadEvidence:
        return True
