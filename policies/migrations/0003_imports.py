"""Note which stored versions each version imports."""

import msgspec
from django.db import migrations, models

from policies.imports import pinned_hashes


def note_imports(apps, schema_editor):
    versions = apps.get_model("policies", "PolicyVersion").objects.using(schema_editor.connection.alias)
    for version in versions.iterator(chunk_size=20):
        sources = msgspec.msgpack.decode(version.packed_sources, type=list[tuple[str, bytes]])
        if hashes := pinned_hashes(sources, version.file_imports):
            version.imports.set(versions.filter(hash__in=hashes))


class Migration(migrations.Migration):
    dependencies = [("policies", "0002_plain_names")]

    operations = [
        migrations.AddField(
            model_name="policyversion",
            name="imports",
            field=models.ManyToManyField(related_name="+", to="policies.policyversion"),
        ),
        migrations.RunPython(note_imports, migrations.RunPython.noop),
    ]
