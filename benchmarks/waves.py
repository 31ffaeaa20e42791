"""How well the moderation service groups real posts into waves.

    python benchmarks/waves.py DATA_FOLDER

Each set goes through Redis as one tenant's posts. Then come altered copies of its violations.
"""

from __future__ import annotations

import asyncio
import random
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from common import Report, load
from jevfilter.broker.address import parse_queue
from jevfilter.services.moderation.items import Revision
from jevfilter.services.moderation.streams import Streams
from jevfilter.text.sketches import sketch
from support.redis_server import RedisServer


async def waves_of(url: str, tenant: str, texts: Sequence[str], start: int) -> list[str | None]:
    streams, found = Streams(parse_queue(url, None)), list[str | None]()
    for number, text in enumerate(texts, start):
        post = Revision(tenant, str(number), "allow", f"{number}-0", "")
        own = sketch(text)
        found.append((await streams.waves(tenant, [(post, own, None)]))[0][0] if own else None)
    await streams.aclose()
    return found


def altered(text: str, chance: random.Random) -> str:
    """With a word replaced, and another added at the end."""
    words = text.split()
    words[chance.randrange(len(words))] = "friend"
    return " ".join([*words, "thanks"])


def main() -> int:
    report, chance = Report(), random.Random(0)
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as server:
        for name in ("sms_spam", "youtube_spam", "olid"):
            rows = load(Path(sys.argv[1]), name)
            waves = asyncio.run(waves_of(server.url, name, [row["text"] for row in rows], 1))
            groups = defaultdict(list)
            for wave, row in zip(waves, rows, strict=True):
                groups[wave].append(row["label"])
            grouped = [own for wave, own in groups.items() if wave and len(own) > 1]
            count = sum(map(len, grouped))
            odd = sum(min(own.count(0), own.count(1)) for own in grouped)
            report.add(name, "share of posts in a wave", len(rows), count / len(rows))
            report.add(name, "of those, labelled unlike most of their wave", count, odd / count)
            bad = [
                (w, row["text"]) for w, row in zip(waves, rows, strict=True) if w and row["label"]
            ]
            copies = [altered(text, chance) for _, text in bad]
            again = asyncio.run(waves_of(server.url, name, copies, len(rows) + 1))
            joined = sum(wave == own for (wave, _), own in zip(bad, again, strict=True))
            report.add(name, "altered copies that join their original", len(bad), joined / len(bad))
    return 0


if __name__ == "__main__":
    sys.exit(main())
