"""Decides whether a text is allowed, reviewed or blocked."""

from collections.abc import Iterable, Sequence

from jevfilter._util import sync
from jevfilter._util.concurrency import in_order
from jevfilter.core.answers import NotJudged
from jevfilter.core.arguments import checked_timeout, listed
from jevfilter.core.image import Image, as_images
from jevfilter.core.questions import Lane
from jevfilter.core.verdicts import ModerationVerdict
from jevfilter.judges.base import Judge
from jevfilter.judges.resolve import resolve_judge
from jevfilter.pipeline import seeing
from jevfilter.pipeline.decide import decide_text
from jevfilter.pipeline.prepare import Subject
from jevfilter.pipeline.score import Scorer, judges_for
from jevfilter.policy import Policy, PolicySources


class Moderator:
    """Applies a policy's moderation rules to texts.

    Args:
        judge: A judge or its name. By default `$JEVFILTER_JUDGE`, or else `local`.
        policy: A policy, a built-in policy's name, the path of a policy file, or a list of those.
        timeout: Seconds to wait for each request to the judge.
    """

    def __init__(
        self,
        judge: Judge | str | None = None,
        *,
        policy: PolicySources = "safety",
        timeout: float | None = None,
    ) -> None:
        self.policy = Policy.load(policy)
        self.needs_sources = self.policy.for_moderation().needs_sources
        self.judge = resolve_judge(judge)
        self._timeout = checked_timeout(timeout)
        self._scorer()  # A mistake in a rule's judge shows now.

    async def amoderate(
        self,
        text: str,
        *,
        context: str = "",
        sources: Sequence[str] | None = None,
        tenant: str = "default",
        lane: Lane = "interactive",
        query: str = "",
        images: Iterable[Image | bytes] = (),
    ) -> ModerationVerdict:
        """Judge one text.

        `context` is what it replies to. For policies such as `groundedness`, `sources` are the
        passages that it should rest on, and `query` is the question that it answers. `images`
        are the bytes of its pictures. A judge that cannot see them says not judged.
        """
        if not isinstance(text, str):
            raise TypeError(f"`text` takes a string, not a {type(text).__name__}")
        subject = Subject(
            text, query or "", context=context, sources=listed(sources or (), "sources")
        )
        scorer, subject.images = self._scorer(tenant, lane), as_images(images) if images else ()
        if subject.images:
            evidence = await seeing.score(scorer, self.policy.for_moderation(), subject)
        else:
            (evidence,) = await scorer.score([subject])
        return decide_text(self.policy, evidence, subject)

    async def amoderate_many(
        self, texts: Iterable[str], *, tenant: str = "default", lane: Lane = "interactive"
    ) -> list[ModerationVerdict]:
        """Judge texts concurrently, and return their verdicts in the same order."""
        capacity = await self._scorer().capacity()
        return await in_order(
            lambda text: self.amoderate(text, tenant=tenant, lane=lane),
            listed(texts, "texts"),
            capacity,
        )

    moderate = sync.blocking(amoderate)

    def moderate_many(
        self, texts: Iterable[str], *, tenant: str = "default", lane: Lane = "interactive"
    ) -> list[ModerationVerdict]:
        """The sync form of `amoderate_many`."""
        return sync.run(self.amoderate_many(listed(texts, "texts"), tenant=tenant, lane=lane))

    async def _unscored(self, why: NotJudged) -> ModerationVerdict:
        """The verdict on something that no judge can be asked about."""
        return decide_text(self.policy, await self._scorer().unscored(why), Subject(""))

    def _scorer(self, tenant: str = "default", lane: Lane = "interactive") -> Scorer:
        table = self.policy.for_moderation()
        return Scorer(table, judges_for(table, self.judge), tenant, lane, self._timeout)
