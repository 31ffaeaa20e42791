"""Reviewers, their logins, and API keys. No secret is stored as it is."""

import hashlib
import hmac
import json
import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import delete, insert, select, update

from jevfilter.core.errors import ConfigError
from jevfilter.services.moderation.database import Database, DuplicateError
from jevfilter.services.moderation.items import checked_tenant
from jevfilter.services.moderation.schema import keys, logins, reviewers

LOGIN_SECONDS = 12 * 3600
SHORTEST_PASSWORD = 12

_SCRYPT = (2**14, 8, 5)  # n, r and p: 16 MB and about a quarter of a second.
_NAME = re.compile(r"[\w.@+-]{1,100}")


@dataclass(frozen=True)
class Reviewer:
    name: str
    tenants: Sequence[str]
    role: str
    """A `reviewer` decides. A `lead` also searches, tunes and sees the overview."""


@dataclass(frozen=True)
class Key:
    name: str
    tenant: str
    per_minute: float | None

    digest: bytes | None
    """`None` once it is revoked."""


def token_digest(token: str) -> bytes:
    """A token is 256 random bits, so a quick hash is as safe as a slow one."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Accounts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def set_reviewer(
        self, name: str, password: str, tenants: Sequence[str], role: str | None = None
    ) -> None:
        """Add one, or replace one and end their logins. Without a `role`, theirs stays."""
        if len(password) < SHORTEST_PASSWORD:
            raise ConfigError(f"a password needs at least {SHORTEST_PASSWORD} characters.")
        row = {
            "name": _checked(name),
            "password": _hashed(password, secrets.token_hex(16), *_SCRYPT),
            "tenants": json.dumps([checked_tenant(tenant) for tenant in tenants]),
        }
        with self._database.writing() as connection:
            connection.execute(delete(logins).where(logins.c.reviewer == name))
            gone = delete(reviewers).where(reviewers.c.name == name).returning(reviewers.c.role)
            before = connection.scalar(gone)
            connection.execute(insert(reviewers).values(**row, role=role or before or "reviewer"))

    def remove_reviewer(self, name: str) -> None:
        with self._database.writing() as connection:
            connection.execute(delete(logins).where(logins.c.reviewer == _checked(name)))
            if not connection.execute(delete(reviewers).where(reviewers.c.name == name)).rowcount:
                raise ConfigError(f"there is no reviewer {name!r}.")

    def reviewers(self) -> list[Reviewer]:
        with self._database.reading() as connection:
            rows = connection.execute(select(reviewers).order_by(reviewers.c.name))
            return [Reviewer(row.name, json.loads(row.tenants), row.role) for row in rows]

    def log_in(self, name: str, password: str) -> str | None:
        """Give a token. An unknown name takes as long as a wrong password."""
        stored = self._password_hash(name)
        _, *costs, salt, _ = stored.split("$") if stored else ("", *_SCRYPT, "", "")
        if not hmac.compare_digest(_hashed(password, salt, *map(int, costs)), stored or ""):
            return None
        token, now = secrets.token_urlsafe(32), time.time()
        with self._database.writing() as connection:
            connection.execute(delete(logins).where(logins.c.expires < now))
            row = {"digest": token_digest(token), "reviewer": name, "expires": now + LOGIN_SECONDS}
            connection.execute(insert(logins).values(row))
        return token

    def device_token(self, name: str, nonce: str) -> str | None:
        """Shows that a browser has logged in under this name, until the password changes."""
        stored = self._password_hash(name)
        return (
            stored
            and f"{nonce}.{hmac.new(stored.encode(), token_digest(nonce), 'sha256').hexdigest()}"
        )

    def _password_hash(self, name: str) -> str | None:
        if not _NAME.fullmatch(name):
            return None
        with self._database.reading() as connection:
            query = select(reviewers.c.password).where(reviewers.c.name == name)
            stored: str | None = connection.scalar(query)
        return stored

    def log_out(self, token: str) -> None:
        with self._database.writing() as connection:
            connection.execute(delete(logins).where(logins.c.digest == token_digest(token)))

    def reviewer(self, token: str) -> Reviewer | None:
        query = select(reviewers).join(logins, logins.c.reviewer == reviewers.c.name)
        query = query.where(logins.c.digest == token_digest(token), logins.c.expires > time.time())
        with self._database.reading() as connection:
            row = connection.execute(query).first()
        return Reviewer(row.name, json.loads(row.tenants), row.role) if row else None

    def add_key(self, name: str, tenant: str, per_minute: float | None = None) -> str:
        """Give the key, which cannot be had again."""
        key = f"jf_{secrets.token_urlsafe(32)}"
        row = {"name": _checked(name), "tenant": checked_tenant(tenant), "per_minute": per_minute}
        try:
            with self._database.writing() as connection:
                connection.execute(delete(keys).where(keys.c.name == name, keys.c.digest.is_(None)))
                connection.execute(
                    insert(keys).values(**row, digest=token_digest(key), at=time.time())
                )
        except DuplicateError:
            raise ConfigError(f"there is a key named {name!r} already.") from None
        return key

    def revoke_key(self, name: str) -> None:
        """Its row stays, so that revoking the last key does not open the server to all."""
        with self._database.writing() as connection:
            revoked = update(keys).where(keys.c.name == _checked(name)).values(digest=None)
            if not connection.execute(revoked).rowcount:
                raise ConfigError(f"there is no key named {name!r}.")

    def api_keys(self) -> list[Key]:
        with self._database.reading() as connection:
            rows = connection.execute(select(keys).order_by(keys.c.name))
            return [Key(row.name, row.tenant, row.per_minute, row.digest) for row in rows]


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ConfigError("a name is up to 100 letters, digits and _ . @ + -")
    return name


def _hashed(password: str, salt: str, *costs: int) -> str:
    n, r, p = costs
    key = hashlib.scrypt(password.encode(errors="replace"), salt=salt.encode(), n=n, r=r, p=p)
    return f"scrypt${n}${r}${p}${salt}${key.hex()}"
