"""Remember how many records each forwarding destination has taken."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("ledger", "0005_archives"),
    ]

    operations = [
        migrations.CreateModel(
            name="ForwardCursor",
            fields=[
                ("destination", models.CharField(max_length=71, primary_key=True, serialize=False)),
                ("sent", models.BigIntegerField()),
                (
                    "due_at",
                    models.DateTimeField(
                        help_text="Until then a worker is sending, or pausing after a failure"
                    ),
                ),
                ("failures", models.IntegerField(default=0)),
                ("problem", models.TextField(blank=True)),
            ],
        ),
    ]
