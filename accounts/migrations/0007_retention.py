from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0006_personal_keys"),
    ]

    operations = [
        migrations.CreateModel(
            name="PrunedSession",
            fields=[
                ("digest", models.BigAutoField(primary_key=True, serialize=False)),
                ("changed_at", models.BigIntegerField()),
                ("suspicious", models.IntegerField()),
                ("reads", models.IntegerField()),
                ("level", models.CharField(max_length=8)),
            ],
        ),
        migrations.AddField(
            model_name="agent",
            name="pruned_until",
            field=models.CharField(db_default="", default="", editable=False, max_length=32),
        ),
        migrations.AddField(
            model_name="user",
            name="barred_identities",
            field=models.TextField(db_default="", default="", editable=False),
        ),
        migrations.AddField(
            model_name="user",
            name="erased_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
    ]
