from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("notifications", "0003_retries_and_decisions"),
    ]

    operations = [
        migrations.AddField(
            model_name="destination",
            name="assignee",
            field=models.TextField(db_default="", default=""),
        ),
    ]
