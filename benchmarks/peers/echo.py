"""The least that a queue on Streams can do: read entries, and send their bytes back."""

import sys

import redis

client = redis.Redis.from_url(sys.argv[1], protocol=2, socket_timeout=None)
while True:
    ((_, entries),) = client.xreadgroup("echo", "one", {"echo:in": ">"}, block=0)
    ids = [entry for entry, _ in entries]
    with client.pipeline(transaction=False) as batch:
        for _, fields in entries:
            batch.xadd("echo:out", fields, maxlen=1000)
        batch.xack("echo:in", "echo", *ids).xdel("echo:in", *ids).execute()
