"""Slows the guessing of passwords, without letting a guesser lock anybody else out.

Tries are counted by where they come from, and never by the name alone. A browser that has logged
in before is counted by itself, so not even a guesser at its own address can use up its tries.
"""

import contextlib
import hmac
import ipaddress
import secrets

from jevfilter._util.pools import DATABASE, Pool
from jevfilter.services.moderation.accounts import Accounts, token_digest
from jevfilter.services.server.errors import ApiError
from jevfilter.services.server.limits import Rates

_TRIES_A_MINUTE = 10
_NAMES_AT_AN_ADDRESS = 6

# One hash at a time also bounds the guesses from all addresses together.
_hashing = {True: Pool("known-logins"), False: Pool("logins")}


async def log_in(
    accounts: Accounts, rates: Rates, name: str, password: str, *, host: str, device: str
) -> tuple[str, str]:
    """Give the login's token, and the browser's."""
    expected = await DATABASE.run(accounts.device_token, name, device.partition(".")[0])
    is_known = bool(expected and hmac.compare_digest(token_digest(expected), token_digest(device)))
    source = device if is_known else _network(host)
    limits = {(source,): _NAMES_AT_AN_ADDRESS * _TRIES_A_MINUTE, (source, name): _TRIES_A_MINUTE}
    for caller, per_minute in reversed(limits.items()):
        rates.spend(caller, per_minute)
    if not (token := await _hashing[is_known].run(accounts.log_in, name, password)):
        raise ApiError(401, "no_login", "the name or the password is wrong")
    for caller in limits:
        rates.refund(caller)
    return token, await DATABASE.run(accounts.device_token, name, secrets.token_hex(16)) or ""


def _network(host: str) -> str:
    """One IPv6 subscriber has a whole /64."""
    with contextlib.suppress(ValueError):
        if not (address := ipaddress.IPv6Address(host)).ipv4_mapped:
            return str(ipaddress.IPv6Network((address, 64), strict=False))
    return host
