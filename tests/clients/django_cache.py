"""Django's own Redis cache backend. Argument: the port."""

import sys

from django.conf import settings
from django.core.cache import cache

LOCATION = f"redis://127.0.0.1:{sys.argv[1]}/1"
settings.configure(CACHES={"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": LOCATION}})

pages = {f"page:{number}": {"number": number} for number in range(50)}
assert cache.set_many(pages, timeout=300) == []
assert cache.get_many([*pages, "missing"]) == pages

assert cache.add("visits", 1) and not cache.add("visits", 5)
assert cache.incr("visits", 2) == 3
assert cache.touch("visits", 100)
assert cache.get_or_set("motto", "festina lente") == "festina lente"

cache.delete_many(list(pages)[:25])
assert len(cache.get_many(list(pages))) == 25
cache.clear()
assert cache.get_many([*pages, "visits"]) == {}
