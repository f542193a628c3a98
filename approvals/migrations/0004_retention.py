from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0003_history_and_assignees"),
    ]

    operations = [
        migrations.CreateModel(
            name="PrunedDenial",
            fields=[
                ("digest", models.BigAutoField(primary_key=True, serialize=False)),
            ],
        ),
        migrations.AddField(
            model_name="approval",
            name="salt_version",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
    ]
