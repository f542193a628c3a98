from tests.approvals.conftest import admin, ana, auditor, ben, bot, lee, sam  # noqa: F401
