"""Erases items from everywhere that the service keeps them."""

import contextlib
from collections.abc import Iterable, Sequence

from jevfilter._util.pools import DATABASE
from jevfilter.broker.address import Address
from jevfilter.broker.store import Store
from jevfilter.services.moderation.audit import Audit
from jevfilter.services.moderation.items import is_id
from jevfilter.services.moderation.streams import STREAMS, Streams

_IDS_AT_ONCE = 1000


async def erase(
    audit: Audit,
    streams: Streams,
    tenant: str,
    ids: Sequence[str],
    by: str,
    author: str | None = None,
) -> dict[str, int]:
    """Count what went from each place. After a failure, it is safe to run again.

    The database is first, so that no worker can then record or publish these ids.
    """
    counts = dict.fromkeys(("records", *STREAMS), 0)
    if author:
        ids = sorted({*ids, *await _written_by(audit, streams, tenant, author)})
        counts["reports"] = await DATABASE.run(audit.erase_reports, tenant, author)
    for start in range(0, len(ids), _IDS_AT_ONCE):
        some = ids[start : start + _IDS_AT_ONCE]
        counts["records"] += await DATABASE.run(audit.erase, tenant, some, by)
        for stream in STREAMS:
            counts[stream] += await streams.erase(tenant, stream, some)
    await streams.forget_waves(tenant)
    await DATABASE.run(audit.scrub)
    return counts


async def _written_by(audit: Audit, streams: Streams, tenant: str, author: str) -> set[str]:
    """In the order in which an item moves, so none is missed.

    The streams also have the ids that an erasure, which then failed, took from the database.
    """
    found: set[str] = set()
    for stream in STREAMS:
        found.update(filter(is_id, await streams.authored(tenant, stream, author)))
    stored = await DATABASE.run(lambda: [own.row.id for own in audit.history(tenant, 0, author)])
    return found.union(stored)


async def forget_answers(addresses: Iterable[Address], tenant: str) -> None:
    """Clear what the model workers keep on these servers, for every model that any one knows."""
    async with contextlib.AsyncExitStack() as stack:
        stores = [
            await stack.enter_async_context(contextlib.aclosing(Store(address)))
            for address in set(addresses)
        ]
        models = {store.address.model for store in stores}
        for store in stores:
            models.update(await store.models())
        for store in stores:
            for model in models:
                key = store.address.model_copy(update={"model": model}).key
                await store.run("forget", tenant, key=key)
