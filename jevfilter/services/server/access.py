"""Who is calling: API keys, and their tenants."""

import re
from collections.abc import Hashable

from fastapi import Request
from starlette.datastructures import Headers

from jevfilter.services.moderation.accounts import Accounts, Key, token_digest
from jevfilter.services.server.errors import ApiError
from jevfilter.services.server.limits import Rates

_LOCAL = re.compile(r"(localhost|.*\.localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)


class Access:
    """Until a key is made, anybody on this machine is the tenant `default`."""

    def __init__(self, accounts: Accounts, per_minute: float | None, is_open: bool) -> None:
        self._accounts = accounts
        self._per_minute = per_minute
        self._is_open = is_open
        self._rates = Rates()
        self._keys: dict[bytes | None, Key] = {}
        self.refresh()

    @property
    def has_keys(self) -> bool:
        return bool(self._keys)

    def refresh(self) -> None:
        self._keys = {key.digest: key for key in self._accounts.api_keys()}

    def identify(self, request: Request) -> tuple[str, Hashable]:
        """Give the tenant, and who shares the load: the key, or without keys the address."""
        headers = request.headers
        if not self._keys:
            self._check_local(headers)
            if self._per_minute:
                self._rates.spend(None, self._per_minute)
            return "default", (request.scope["client"] or [None])[0]
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise ApiError(401, "no_key", "send an API key, as `Authorization: Bearer KEY`")
        if not (key := self._keys.get(token_digest(token.strip()))):
            raise ApiError(401, "wrong_key", "the API key is unknown or revoked")
        if per_minute := key.per_minute or self._per_minute:
            self._rates.spend(key.name, per_minute)
        return key.tenant, key.name

    def _check_local(self, headers: Headers) -> None:
        """A web page can reach localhost through its visitor's browser, and under its own name."""
        origin = headers.get("origin", "//localhost").partition("//")[2]
        if not self._is_open and not all(map(_LOCAL.fullmatch, (headers.get("host", ""), origin))):
            message = "without API keys, this server answers only to localhost. See --no-keys"
            raise ApiError(403, "no_key", message)
