"""Rename a model. Its table keeps its name, so the database does not change."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("ledger", "0003_index_table")]
    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterModelTable("Tally", "ledger_tally"),
                migrations.RenameModel("Tally", "DecisionCount"),
            ]
        )
    ]
