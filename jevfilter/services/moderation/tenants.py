"""Each tenant's policies and settings, read again whenever their files change."""

import base64
import binascii
import itertools
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from jevfilter._util.model import Model
from jevfilter._util.problems import describe
from jevfilter.core.errors import ConfigError
from jevfilter.core.names import without_password
from jevfilter.judges.resolve import resolve_judge
from jevfilter.policy import Policy
from jevfilter.policy.files import BUILT_IN
from jevfilter.policy.tables import PolicySource
from jevfilter.policy.toml_file import TomlFile
from jevfilter.services.moderation.items import checked_tenant
from jevfilter.services.moderation.settings import Settings

logger = logging.getLogger("jevfilter")

FORMAT_VERSION = 1

_SHORTEST_SECRET = 16
_MAX_BYTES = 20_000_000


class _File(Model):
    version: Literal[1]
    tenants: Mapping[str, Settings] = Field(default_factory=dict)


@dataclass(frozen=True)
class Tenant:
    """Settings, with what they name."""

    settings: Settings
    policy: Policy
    shadow: Policy | None
    channels: Mapping[str, Policy]
    secret: bytes = field(repr=False)

    def policy_for(self, channel: str | None) -> Policy:
        return self.channels.get(channel, self.policy) if channel else self.policy


class Tenants:
    """A broken edit leaves in force what it would have replaced. At the start, it is raised."""

    def __init__(self, defaults: Settings, path: Path | None, with_webhooks: bool = True) -> None:
        self._ignored = set() if with_webhooks else {"webhook"}
        self._defaults = defaults
        self._path = path
        self._named: dict[str | None, Settings] = {None: defaults}
        self._loaded: dict[str | None, Tenant] = {}
        self._files = set[Path]([path] if path else [])
        self._seen: dict[Path, object] = {}
        self.problems: list[str] = []
        self._read()
        if self.problems:
            raise ConfigError("\n".join(self.problems))

    def get(self, name: str) -> Tenant | None:
        """`None` for one whose own policy has never been readable: no other may stand in."""
        return self._loaded.get(name if name in self._named else None)

    def refresh(self) -> None:
        if self._state() != self._seen:
            before = self._loaded
            self._read()
            for problem in self.problems:
                logger.error("Kept the old settings", extra={"problem": problem})
            for name, tenant in self._loaded.items():
                if tenant != before.get(name):
                    facts = {"tenant": name or "any other", "policy": tenant.policy.label}
                    logger.info("Reloaded", extra=facts)

    def _state(self) -> dict[Path, object]:
        return {path: _stamp(path) for path in self._files}

    def _read(self) -> None:
        problems, named, loaded = [], self._named, {}
        seen = self._state()
        try:
            named = {None: self._defaults} | (self._listed(self._path) if self._path else {})
        except ConfigError as error:
            problems.append(str(error))
        sources = {path for settings in named.values() for path in _paths(settings)}
        self._files = sources | ({self._path} if self._path else set())
        self._seen = {path: seen[path] if path in seen else _stamp(path) for path in self._files}
        policies: dict[object, Policy] = {}
        for name, settings in named.items():
            try:
                loaded[name] = _load(settings, policies)
            except ConfigError as error:
                problems.append(f"tenant {name}: {error}" if name else str(error))
                if old := self._loaded.get(name):
                    loaded[name] = old
        # In this order, a reader on another thread never gives a tenant the default policy.
        self._named = self._named | named
        self._loaded, self._named = loaded, named
        self.problems = problems

    def _listed(self, path: Path) -> dict[str | None, Settings]:
        file = TomlFile.read(path, "tenants file", ConfigError, max_bytes=_MAX_BYTES)
        try:
            tenants = _File.model_validate(file.table(FORMAT_VERSION)).tenants
        except ValidationError as error:
            raise ConfigError(describe(error, _File, file.where)) from None
        named: dict[str | None, Settings] = {}
        for name, settings in tenants.items():
            own = {key: getattr(settings, key) for key in settings.model_fields_set - self._ignored}
            for key in own.keys() & {"policy", "shadow"}:
                own[key] = _beside(path, own[key])
            own["channels"] = {
                n: _beside(path, sources) for n, sources in settings.channels.items()
            }
            named[checked_tenant(name)] = self._defaults.model_copy(update=own)
        return named


def _beside(path: Path, sources: Sequence[Any]) -> tuple[str | Path, ...]:
    return tuple(s if s in BUILT_IN else path.parent / s for s in sources if s)


def _paths(settings: Settings) -> list[Path]:
    sources = itertools.chain(settings.policy, settings.shadow, *settings.channels.values())
    return [Path(s) for s in sources if not isinstance(s, Policy) and s not in BUILT_IN]


def _stamp(path: Path) -> object:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _policy(sources: Sequence[PolicySource], loaded: dict[object, Policy]) -> Policy:
    """Tenants that name the same sources share one."""
    key = tuple(source.label if isinstance(source, Policy) else source for source in sources)
    if key not in loaded:
        policy = Policy.load(sources)
        for rule in policy.for_moderation().rules.values():
            if rule.judge:
                resolve_judge(rule.judge)
        loaded[key] = policy
    return loaded[key]


def _load(settings: Settings, policies: dict[object, Policy]) -> Tenant:
    policy = _policy(settings.policy, policies)
    shadow = _policy(settings.shadow, policies) if settings.shadow else None
    channels = {name: _policy(own, policies) for name, own in settings.channels.items()}
    if not settings.webhook:
        return Tenant(settings, policy, shadow, channels, b"")
    if not without_password(settings.webhook).startswith(("http://", "https://")):
        raise ConfigError("a webhook's URL starts with https:// or http://.")
    return Tenant(settings, policy, shadow, channels, _secret(settings.webhook_secret_variable))


def _secret(variable: str) -> bytes:
    try:
        secret = base64.b64decode(
            os.environ.get(variable, "").strip().removeprefix("whsec_"), validate=True
        )
    except (binascii.Error, ValueError):
        secret = b""
    if len(secret) < _SHORTEST_SECRET:
        raise ConfigError(
            f"a webhook needs a secret in {variable}: at least {_SHORTEST_SECRET} random bytes in "
            "base64, as from `openssl rand -base64 32`."
        )
    return secret
