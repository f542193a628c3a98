from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("decisions", "0003_tools_by_server"),
    ]

    operations = [
        migrations.CreateModel(
            name="PrunedId",
            fields=[
                ("digest", models.BigAutoField(primary_key=True, serialize=False)),
            ],
        ),
    ]
