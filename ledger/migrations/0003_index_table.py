"""Replace the search index by an ordinary table. The next start fills it from the records."""

from django.db import migrations, models


def make_append_only(apps, schema_editor):
    table = "ledger_indexrow"
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(
            f"CREATE TRIGGER {table}_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table}"
            " EXECUTE FUNCTION ledger_refuse()"
        )
        return
    for change in ("update", "delete"):
        schema_editor.execute(
            f"CREATE TRIGGER {table}_no_{change} BEFORE {change} ON {table}"
            " BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"
        )


class Migration(migrations.Migration):

    dependencies = [
        ('ledger', '0002_append_only'),
    ]

    operations = [
        migrations.CreateModel(
            name='IndexRow',
            fields=[
                ('seq', models.BigAutoField(primary_key=True, serialize=False)),
                ('ts', models.TextField()),
                ('type', models.TextField()),
                ('agent', models.TextField(null=True)),
                ('call_id', models.TextField(null=True)),
                ('trace_id', models.TextField(null=True)),
                ('session', models.TextField(null=True)),
                ('user_id', models.TextField(null=True)),
                ('tool', models.TextField(null=True)),
                ('policy', models.TextField(null=True)),
                ('rule', models.TextField(null=True)),
                ('decision', models.TextField(null=True)),
                ('detail', models.TextField(help_text='Marks a shadow decision or a heartbeat', null=True)),
                ('review_status', models.TextField(help_text="A held call's status after a step of its review", null=True)),
                ('reviewer', models.TextField(help_text='Who voted, edited, or gave a grant', null=True)),
                ('grant_id', models.TextField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name='ReceiptRequest',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('agent', models.TextField()),
                ('call_id', models.TextField()),
                ('asked_at', models.DateTimeField(auto_now_add=True)),
                ('answer', models.BinaryField(help_text="Encrypted, as a receipt holds its call's salt", null=True)),
            ],
        ),
        migrations.DeleteModel(
            name='Column',
        ),
        migrations.DeleteModel(
            name='Segment',
        ),
        migrations.AddIndex(
            model_name='indexrow',
            index=models.Index(condition=models.Q(('call_id__isnull', False)), fields=['call_id'], name='ledger_by_call_id'),
        ),
        migrations.AddIndex(
            model_name='indexrow',
            index=models.Index(condition=models.Q(('session__isnull', False)), fields=['session'], name='ledger_by_session'),
        ),
        migrations.AddIndex(
            model_name='indexrow',
            index=models.Index(condition=models.Q(('review_status__isnull', False)), fields=['review_status'], name='ledger_by_review_status'),
        ),
        migrations.AddIndex(
            model_name='indexrow',
            index=models.Index(condition=models.Q(('reviewer__isnull', False)), fields=['reviewer'], name='ledger_by_reviewer'),
        ),
        migrations.AddIndex(
            model_name='indexrow',
            index=models.Index(condition=models.Q(('grant_id__isnull', False)), fields=['grant_id', 'type'], name='ledger_by_grant_id'),
        ),
        migrations.RunPython(make_append_only),
    ]
