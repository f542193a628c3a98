"""Keep a list of archives, and let the database delete exactly the rows that those hold."""

from django.db import migrations, models

#: Each table, and the record that one of its rows belongs to.
ARCHIVED = {"ledger_record": "seq", "ledger_indexrow": "seq", "ledger_node": "id / 2"}
REFUSAL = "the ledger is append-only"
SIZE = "(SELECT COALESCE(MAX(stop), 0) FROM ledger_archive)"


def statements(vendor):
    for table, record in ARCHIVED.items():
        if vendor == "sqlite":
            yield f"DROP TRIGGER IF EXISTS {table}_no_delete"
            yield (
                f"CREATE TRIGGER {table}_no_delete BEFORE DELETE ON {table} WHEN OLD.{record} >= {SIZE}"
                f" BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END"
            )
            continue
        yield f"DROP TRIGGER IF EXISTS {table}_append_only ON {table}"
        yield (
            f"CREATE TRIGGER {table}_append_only BEFORE UPDATE OR TRUNCATE ON {table}"
            " EXECUTE FUNCTION ledger_refuse()"
        )
        yield (
            f"CREATE OR REPLACE FUNCTION {table}_refuse_delete() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
            f" IF EXISTS (SELECT 1 FROM deleted WHERE {record} >= {SIZE}) THEN"
            f" RAISE EXCEPTION '{REFUSAL}' USING ERRCODE = 'integrity_constraint_violation';"
            " END IF; RETURN NULL; END $$"
        )
        yield (
            f"CREATE TRIGGER {table}_no_delete AFTER DELETE ON {table} REFERENCING OLD TABLE AS deleted"
            f" EXECUTE FUNCTION {table}_refuse_delete()"
        )


def install(connection):
    with connection.cursor() as cursor:
        for statement in statements(connection.vendor):
            cursor.execute(statement)


def forwards(apps, schema_editor):
    install(schema_editor.connection)


class Migration(migrations.Migration):
    dependencies = [
        ("ledger", "0004_name_decision_counts"),
    ]

    operations = [
        migrations.AlterField(
            model_name="job",
            name="kind",
            field=models.CharField(
                choices=[
                    ("verify", "Verify"),
                    ("bundle", "Bundle"),
                    ("check_bundle", "Check Bundle"),
                    ("archive", "Archive"),
                ],
                max_length=16,
            ),
        ),
        migrations.CreateModel(
            name="Archive",
            fields=[
                ("stop", models.BigIntegerField(primary_key=True, serialize=False)),
                ("seq", models.BigIntegerField(help_text="The number of its `ledger.archive` record")),
                ("line", models.BinaryField(help_text="That record, which may itself be archived by now")),
                ("latest", models.TextField(help_text="No record below `stop` is stamped later")),
                ("folder", models.TextField()),
                (
                    "deleted",
                    models.BooleanField(default=False, help_text="Whether its rows have been deleted"),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("deleted", False)), fields=["stop"], name="ledger_to_delete"
                    )
                ],
            },
        ),
        migrations.RunPython(forwards),
    ]
