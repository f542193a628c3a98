"""Make the database itself refuse to change or remove what is sealed."""

from django.db import migrations

TABLES = ["ledger_record", "ledger_node", "ledger_ledgerkey", "ledger_policyfile", "ledger_segment", "ledger_column"]
REFUSAL = "the ledger is append-only"


def guards(vendor):
    """Each trigger's name, table and definition."""
    for table in TABLES:
        if vendor == "sqlite":
            for change in ("update", "delete"):
                yield f"{table}_no_{change}", table, f"BEFORE {change} ON {table} BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END"
        else:
            yield f"{table}_append_only", table, f"BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} EXECUTE FUNCTION ledger_refuse()"
    if vendor == "sqlite":
        # REPLACE removes the old row without firing its delete trigger.
        yield "ledger_record_no_replace", "ledger_record", (
            "BEFORE INSERT ON ledger_record WHEN EXISTS (SELECT 1 FROM ledger_record WHERE seq = NEW.seq)"
            f" BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END"
        )
        yield "ledger_head_no_delete", "ledger_head", f"BEFORE DELETE ON ledger_head BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END"
    else:
        yield "ledger_head_no_delete", "ledger_head", "BEFORE DELETE OR TRUNCATE ON ledger_head EXECUTE FUNCTION ledger_refuse()"


def install(connection):
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute(
                "CREATE OR REPLACE FUNCTION ledger_refuse() RETURNS trigger LANGUAGE plpgsql AS"
                f" $$ BEGIN RAISE EXCEPTION '{REFUSAL}' USING ERRCODE = 'integrity_constraint_violation'; END $$"
            )
        for name, _, definition in guards(connection.vendor):
            cursor.execute(f"CREATE TRIGGER {name} {definition}")


def remove(connection):
    with connection.cursor() as cursor:
        for name, table, _ in guards(connection.vendor):
            cursor.execute(f"DROP TRIGGER {name}" + ("" if connection.vendor == "sqlite" else f" ON {table}"))


def forwards(apps, schema_editor):
    install(schema_editor.connection)
    if schema_editor.connection.vendor == "postgresql":
        # Compressing these would cost more than signing them.
        schema_editor.execute("ALTER TABLE ledger_waiting ALTER events SET STORAGE EXTERNAL")
        schema_editor.execute("ALTER TABLE ledger_column ALTER hashes SET STORAGE EXTERNAL")


class Migration(migrations.Migration):
    dependencies = [("ledger", "0001_initial")]
    # It has no way back: `migrate ledger zero` would drop the ledger.
    operations = [migrations.RunPython(forwards)]
