"""The least that a moderation worker can do: read, insert, publish and acknowledge, in batches.

It uses the same driver and durability as ours, and a table with a unique key.
"""

import sqlite3
import sys
import time

import psycopg
import redis

url, place, batch = sys.argv[1], sys.argv[2], int(sys.argv[3])
IN, OUT = "jevfilter:moderation:default:in", "jevfilter:moderation:default:out"

client = redis.Redis.from_url(url, protocol=2)
if "://" in place:
    database, marks = psycopg.connect(place), "%s, %s, %s, %s, %s"
else:
    database, marks = sqlite3.connect(place), "?, ?, ?, ?, ?"
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = FULL")
columns = "tenant TEXT, id TEXT, body TEXT, action TEXT, at FLOAT, PRIMARY KEY (tenant, id)"
database.execute(f"CREATE TABLE bare ({columns})")
client.xgroup_create(IN, "bare", 0)
while found := client.xreadgroup("bare", "one", {IN: ">"}, count=batch):
    entries, now = found[0][1], time.time()
    rows = [("default", f[b"id"].decode(), f[b"text"].decode(), "allow", now) for _, f in entries]
    database.cursor().executemany(f"INSERT INTO bare VALUES ({marks})", rows)
    database.commit()
    pipeline, positions = client.pipeline(transaction=False), [entry[0] for entry in entries]
    for row in rows:
        pipeline.xadd(OUT, {"id": row[1], "action": "allow"})
    pipeline.xack(IN, "bare", *positions).xdel(IN, *positions).execute()
