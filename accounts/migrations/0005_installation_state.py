from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("accounts", "0004_roles_from_claims")]

    # The table keeps its name, which processes of the version before still read.
    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterModelTable("switch", "accounts_switch"),
                migrations.RenameModel("Switch", "InstallationState"),
            ]
        )
    ]
