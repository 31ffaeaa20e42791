"""Erases items from everywhere that the service keeps them."""

import contextlib
from collections.abc import Iterable, Sequence

from jevfilter._util.pools import DATABASE
from jevfilter.broker.address import Address
from jevfilter.broker.store import Store
from jevfilter.services.moderation.audit import Audit
from jevfilter.services.moderation.streams import STREAMS, Streams

_IDS_AT_ONCE = 1000


async def erase(
    audit: Audit, streams: Streams, tenant: str, ids: Sequence[str], by: str
) -> dict[str, int]:
    """Count what went from each place. After a failure, it is safe to run again.

    The database is first, so that no worker can then record or publish these ids.
    """
    counts = dict.fromkeys(("records", *STREAMS), 0)
    for start in range(0, len(ids), _IDS_AT_ONCE):
        some = ids[start : start + _IDS_AT_ONCE]
        counts["records"] += await DATABASE.run(audit.erase, tenant, some, by)
        for stream in STREAMS:
            counts[stream] += await streams.erase(tenant, stream, some)
    return counts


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
