"""Posts an event, signed as the Standard Webhooks specification describes."""

import asyncio
import base64
import hashlib
import hmac
import time
from typing import Any

import aiohttp

from jevfilter.judges.http import proxy_for, sessions
from jevfilter.services.moderation.items import WHY, Revision

TIMEOUT_SECONDS = 15


async def post(url: str, secret: bytes, revision: Revision) -> str | None:
    """Give what went wrong, if anything did. A redirect is not followed, and counts as that."""
    # An application that sends no details may have a receiver that refuses unknown fields.
    left_out: dict[str, Any] = dict.fromkeys(() if revision.details else WHY, True)
    body = revision.event().model_dump_json(exclude=left_out | {"verdict": {"fired"}}).encode()
    # The entry tells apart two items that had one id, before and after its record expired.
    identity = f"{revision.tenant} {revision.entry} {revision.number} {revision.id}"
    name, now = f"msg_{hashlib.sha256(identity.encode()).hexdigest()[:32]}", str(int(time.time()))
    signature = hmac.digest(secret, f"{name}.{now}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "webhook-id": name,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            sessions.get().post(
                url, data=body, headers=headers, allow_redirects=False, proxy=proxy_for(url)
            ) as reply,
        ):
            return None if 200 <= reply.status < 300 else f"status {reply.status}"
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return type(error).__name__  # Its message may quote the URL, and a token in that.
