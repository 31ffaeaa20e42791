"""Reads a Redis URL: where the server is, how to log in, and which queue on it is meant."""

import os
import re
from collections.abc import Collection
from typing import Annotated, Any
from urllib.parse import quote, unquote, urlsplit

from pydantic import Field, FilePath

from jevfilter._util.model import Model
from jevfilter.core.errors import ConfigError
from jevfilter.core.names import check_known, join_name, split_name, validated, without_password

SCHEMES = (
    *("redis", "rediss", "redis+sentinel", "rediss+sentinel"),
    *("redis+cluster", "rediss+cluster"),
)
DEFAULT_URL = "redis://localhost:6379"
CLIENT_OPTIONS = ("tenant", "lane", "patience", "fingerprint")

_OPTIONS = (
    *("model", "prefix", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile"),
    *("sentinel_username", "sentinel_password"),
)
_Name = Annotated[str, Field(pattern=r"^[\w.:/@-]{1,100}$")]


class Address(Model):
    hosts: tuple[tuple[str, int], ...]
    """The server, the sentinels, or some nodes of a cluster."""

    service: str | None = None
    """What the sentinels call the master."""

    db: int = 0
    tls: bool = False
    username: str | None = None
    password: str | None = Field(default=None, repr=False)
    model: _Name = "default"
    prefix: _Name = "jevfilter"
    ssl_ca_certs: FilePath | None = None
    ssl_certfile: FilePath | None = None
    ssl_keyfile: FilePath | None = None
    sentinel_username: str | None = None
    sentinel_password: str | None = Field(default=None, repr=False)
    cluster: bool = False

    @property
    def key(self) -> str:
        """The start of all this model's keys. The braces make it their hash tag."""
        return f"{self.prefix}:{{{self.model}}}"

    @property
    def models_key(self) -> str:
        return f"{self.prefix}:models"

    @property
    def place(self) -> str:
        return ",".join(f"[{h}]:{p}" if ":" in h else f"{h}:{p}" for h, p in self.hosts)

    def name(self, **options: object) -> str:
        """The URL without its passwords."""
        kind = "+cluster" if self.cluster else "+sentinel" if self.service else ""
        scheme = ("rediss" if self.tls else "redis") + kind
        user = f"{quote(self.username, safe='')}@" if self.username else ""
        path = "".join(f"/{part}" for part in (self.service, self.db) if part)
        shown = self.model_dump(
            mode="json", include=set(_OPTIONS) - {"sentinel_password"}, exclude_defaults=True
        )
        return join_name(f"{scheme}://{user}{self.place}{path}", shown | options)


def parse(url: str, others: Collection[str] = (), **given: Any) -> tuple[Address, dict[str, Any]]:
    """Give a URL's address, and those of its options that are among `others`.

    What is `given`, unless it is `None`, takes the place of an option of the same name.
    """
    match = re.fullmatch(r"([a-z+]+)://([^/?#]*)([^?]*)(\?.*)?", url.strip())
    if not match or match[1] not in SCHEMES:
        raise ConfigError(
            "a Redis URL starts with redis://, rediss://, redis+sentinel:// or redis+cluster://."
        )
    scheme, netloc, path, query = match.groups("")
    has_sentinels, tls = scheme.endswith("+sentinel"), scheme.startswith("rediss")
    is_cluster = scheme.endswith("+cluster")
    login, _, places = netloc.rpartition("@")
    username, _, password = login.partition(":")
    hosts = []
    for place in places.split(",") if has_sentinels or is_cluster else [places]:
        parts = urlsplit(without_password(f"redis://{place}{path}"))
        hosts.append((parts.hostname, parts.port or (26379 if has_sentinels else 6379)))
    if is_cluster and path not in {"", "/", "/0"}:
        raise ConfigError(f"write {scheme}://[USER:PASSWORD@]HOST:PORT,HOST:PORT, and no database.")
    named = r"/(?P<service>[\w.-]+)" if has_sentinels else ""
    if not (tail := re.fullmatch(named + r"(?:/(?P<db>[0-9]{1,5}))?/?", path)):
        form = "HOST:PORT,HOST:PORT/SERVICE" if has_sentinels else "HOST:PORT"
        raise ConfigError(f"write {scheme}://[USER:PASSWORD@]{form}[/DATABASE].")

    options = split_name(query)[1] | {k: v for k, v in given.items() if v is not None}
    check_known(options, [*_OPTIONS, *others])
    if not tls and any(key.startswith("ssl_") for key in options):
        raise ConfigError("the ssl_ options need a URL that starts with rediss.")
    rest = {key: options.pop(key) for key in others if key in options}
    address = validated(
        Address,
        hosts=hosts,
        tls=tls,
        cluster=is_cluster,
        username=unquote(username) or None,
        password=unquote(password) or os.environ.get("JEVFILTER_REDIS_PASSWORD") or None,
        **{key: value for key, value in tail.groupdict().items() if value},
        **options,
    )
    return address, rest


def parse_queue(url: str | None, model: str | None) -> Address:
    """Read a service's `--redis`. A client's URL will do: its own options are left aside."""
    judge = os.environ.get("JEVFILTER_JUDGE", "")
    usual = judge if judge.partition("://")[0] in SCHEMES else DEFAULT_URL
    url = url or os.environ.get("JEVFILTER_REDIS") or usual
    return parse(url, CLIENT_OPTIONS, model=model)[0]
