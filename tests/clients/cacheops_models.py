"""django-cacheops: cached queries, and their invalidation. Arguments: the port, then `before` or `after`."""

import sys

import django
from django.conf import settings
from django.db import connection

settings.configure(
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth", "cacheops"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    CACHEOPS_REDIS=f"redis://127.0.0.1:{sys.argv[1]}",
    CACHEOPS={"auth.group": {"ops": "all", "timeout": 600}},
)
django.setup()

Group = django.apps.apps.get_model("auth.Group")
ROWS = range(1, 41)

with connection.schema_editor() as editor:
    editor.create_model(Group)
with connection.cursor() as cursor:
    # The rows of the first run are in the cache, so the second can tell a hit from a miss.
    cursor.executemany("INSERT INTO auth_group VALUES (%s, %s)", [(row, f"{sys.argv[2]} {row}") for row in ROWS])


def names():
    return [Group.objects.get(pk=row).name for row in ROWS]


assert names() == [f"before {row}" for row in ROWS]
if sys.argv[2] == "after":
    for row in ROWS:
        Group(pk=row, name=f"saved {row}").save()
    assert names() == [f"saved {row}" for row in ROWS]
