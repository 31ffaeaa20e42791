"""What applications submit, and what is published to them. docs/moderation.md has the format."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import Field
from pydantic_core import from_json, to_json

from jevfilter._util.model import is_none
from jevfilter.core.errors import ConfigError, RejectedError
from jevfilter.core.image import Image
from jevfilter.core.verdicts import ModerationVerdict
from jevfilter.judges import images as pictures
from jevfilter.pipeline.decide import Action
from jevfilter.pipeline.moderator import Moderator
from jevfilter.services.moderation.details import Complaint, Details, from_fields, read_details
from jevfilter.text.strings import without_surrogates

VERSION = 1
"""Of the entries in all four streams, and of a webhook's body."""

MAX_TEXT_BYTES = 1_000_000
"""Of all an entry's fields but its images."""
MAX_BYTES = MAX_TEXT_BYTES + pictures.MAX_BYTES
MAX_FIELDS = 100
MAX_ID_CHARACTERS = 200

CONTEXT_CHARACTERS = 1000
"""How much of the end of a context the judge sees. Reviewers see all of it."""

Kind = Literal["verdict", "decision", "undo"]
WHY = ("reason", "note", "appeal")

_ID = re.compile(rf"[^\x00-\x1f\x7f\ud800-\udfff]{{1,{MAX_ID_CHARACTERS}}}")
_TENANT = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,99}")
_IMAGE = b"image_bytes_"
_READ = (b"id", b"text", b"context", b"sources", b"query")


def is_tenant(name: str) -> bool:
    """A colon would let one tenant's key pattern match another's streams."""
    return bool(_TENANT.fullmatch(name))


def checked_tenant(tenant: str) -> str:
    if not is_tenant(tenant):
        raise ConfigError("a tenant's name is up to 100 ASCII letters, digits and _ . @ -")
    return tenant


def is_id(item_id: str) -> bool:
    return bool(_ID.fullmatch(item_id))


def checked_id(item_id: str) -> str:
    if not is_id(item_id):
        message = f"`id` must be 1 to {MAX_ID_CHARACTERS} characters, with no control characters"
        raise RejectedError("malformed", message)
    return item_id


def too_large(size: int) -> RejectedError:
    limits = (
        f"{MAX_TEXT_BYTES:,}, beside {pictures.MAX_BYTES:,} in up to {pictures.MAX_IMAGES} images"
    )
    return RejectedError("too_large", f"it has {size:,} bytes, over the limit of {limits}")


def _check_size(flat: Sequence[bytes], images: Sequence[Image]) -> None:
    size, seen = sum(map(len, flat)), sum(len(image.data) for image in images)
    is_over = seen > pictures.MAX_BYTES or len(images) > pictures.MAX_IMAGES
    if is_over or size - seen > MAX_TEXT_BYTES or size > MAX_BYTES:
        raise too_large(size)


@dataclass(slots=True)
class Item:
    id: str
    text: str = field(repr=False)
    context: str = field(default="", repr=False)
    sources: Sequence[str] | None = field(default=None, repr=False)
    query: str = field(default="", repr=False)
    details: Details | None = None
    images: tuple[Image, ...] = ()

    @classmethod
    def read(cls, flat: Sequence[bytes]) -> Self | Complaint:
        """Read an entry's fields, or say what is wrong with them. Unknown ones are left aside."""
        fields = dict(zip(flat[::2], flat[1::2], strict=True))
        if 2 * len(fields) < len(flat):
            raise RejectedError("malformed", "a field appears twice")
        images = tuple(Image(data=fields[name]) for name in fields if name.startswith(_IMAGE))
        _check_size(flat, images)
        if fields.get(b"v", b"1") != b"1":
            raise RejectedError("malformed", f"this worker reads only `v` {VERSION}")
        if b"text" not in fields and fields.get(b"kind") in (b"report", b"appeal"):
            own = {name: fields.get(name.encode(), b"") for name in Complaint.model_fields}
            return Complaint.of(**{k: v.decode(errors="replace") for k, v in own.items()})
        if b"id" not in fields or b"text" not in fields:
            raise RejectedError("malformed", f"it has no `{'text' if b'id' in fields else 'id'}`")
        try:
            item_id, text, context, sources, query = [
                fields.get(name, b"").decode() for name in _READ
            ]
        except UnicodeDecodeError as error:
            name = next(name for name in _READ if fields.get(name) == error.object)
            raise RejectedError("malformed", f"`{name.decode()}` is not UTF-8") from None
        listed = _sources(sources) if sources else None
        return cls(checked_id(item_id), text, context, listed, query, read_details(fields), images)

    def fields(self) -> list[bytes]:
        """The entry to submit."""
        given = {"v": str(VERSION), "id": checked_id(self.id), "text": self.text}
        given |= {"context": self.context} if self.context else {}
        given |= {"query": self.query} if self.query else {}
        given |= self.details._as_fields() if self.details else {}
        if self.sources is not None:
            given["sources"] = json.dumps(list(self.sources), ensure_ascii=False)
        flat = [without_surrogates(part).encode() for pair in given.items() for part in pair]
        for number, image in enumerate(self.images, 1):
            flat += (b"%s%d" % (_IMAGE, number), image.data)
        _check_size(flat, self.images)
        return flat

    @property
    def channel(self) -> str | None:
        return self.details.channel if self.details else None

    @property
    def content(self) -> str:
        """What is judged, as it is stored. JSON escapes the NUL that PostgreSQL would refuse."""
        parts = [self.text, self.context, self.sources]
        if self.images:  # They are stored apart.
            hashes = [hashlib.sha256(image.data).hexdigest() for image in self.images]
            return to_json([*parts, self.query, hashes]).decode()
        return to_json([*parts, self.query] if self.query else parts).decode()

    @classmethod
    def stored(cls, item_id: str, content: str) -> Self:
        """Without its images."""
        return cls(item_id, *json.loads(content)[:4])

    async def verdict(self, moderator: Moderator, tenant: str) -> ModerationVerdict:
        context = self.context[-CONTEXT_CHARACTERS:]
        verdict = await moderator.amoderate(
            self.text,
            context=context,
            sources=self.sources,
            query=self.query,
            tenant=tenant,
            lane="bulk",
            images=self.images,
        )
        # A verdict outlives the text, and goes where the text may not, so it carries none of it.
        return (
            verdict if verdict.redacted is None else verdict.model_copy(update={"redacted": None})
        )


def image_hashes(content: str | None) -> list[str]:
    """The SHA-256 of each image of a stored item."""
    return next(iter(json.loads(content or "[]")[4:]), [])


def digest_of(content: str) -> bytes:
    return hashlib.sha256(content.encode()).digest()


def _sources(text: str) -> list[str]:
    try:
        sources = from_json(text)
    except ValueError:
        sources = None
    if not isinstance(sources, list) or not all(isinstance(source, str) for source in sources):
        raise RejectedError("malformed", "`sources` is not a JSON array of strings")
    return sources


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


class ModerationEvent(Details):
    """A verdict, or a reviewer's change to one. Of an item's events, the highest revision holds."""

    v: Literal[1] = 1
    tenant: str
    id: str
    action: Action

    revision: int
    """0 for the model's first verdict. Each edit, decision and undo adds 1."""

    kind: Kind
    at: datetime

    by: str | None = None
    """The reviewer."""

    verdict: ModerationVerdict
    """The model's on this version, whatever the revision."""

    reason: str | None = Field(default=None, exclude_if=is_none)
    """The reviewer's, such as a rule's name. `burst` if that is why it went to review."""

    note: str | None = Field(default=None, repr=False, exclude_if=is_none)
    """The reviewer's words for the author."""

    appeal: bool | None = Field(default=None, exclude_if=is_none)
    """Set on a decision that answers an appeal."""

    position: str | None = Field(default=None, exclude=True)
    """Its place in the output stream, to subscribe `after`."""

    @classmethod
    def _read(cls, tenant: str, fields: Mapping[str, str], position: str | None = None) -> Self:
        own = {name: fields[name] for name in ("id", "action", "revision", "kind", "at")}
        verdict = ModerationVerdict.model_validate_json(fields["verdict"])
        rest = {"by": fields["by"] or None, "verdict": verdict, "position": position}
        rest |= from_fields(fields) | {name: fields.get(name) for name in WHY}
        return cls.model_validate({"v": int(fields["v"]), "tenant": tenant} | own | rest)


@dataclass(slots=True)
class Revision:
    """An event on its way out, with its verdict still as JSON."""

    tenant: str
    id: str
    action: str

    entry: str
    """The input entry that led to the verdict."""

    verdict: str
    at: str = ""
    number: int = 0
    kind: str = "verdict"
    by: str | None = None
    details: Details | None = None
    why: Mapping[str, str] | None = None
    """Some of the fields in `WHY`."""

    def values(self) -> tuple[str, ...]:
        """In the order of `EVENT` in lua/common.lua, and then any other fields as JSON."""
        number, by = str(self.number), self.by or ""
        more = to_json(self._more()).decode() if self.details or self.why else ""
        return self.id, self.action, number, self.kind, self.at, by, self.entry, self.verdict, more

    def event(self) -> ModerationEvent:
        names = ("id", "action", "revision", "kind", "at", "by", "entry", "verdict")
        fields = dict(zip(names, self.values(), strict=False)) | {"v": str(VERSION)}
        return ModerationEvent._read(self.tenant, fields | self._more())

    def _more(self) -> dict[str, str]:
        return {**(self.details._as_fields() if self.details else {}), **(self.why or {})}
