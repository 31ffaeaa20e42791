"""Nodes that hold more than text, which no judge here can read. Nothing here opens or fetches."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

from llama_index.core.schema import BaseNode, ImageNode, Node

from jevfilter import NotJudged, Passage, RelevanceFilter
from jevfilter.core.answers import Evidence
from jevfilter.pipeline.selection import Candidate
from jevfilter.pipeline.standing import Standing

UNREADABLE = NotJudged(cause="unreadable", message="a node holds an image, a sound or a file")


def has_media(node: BaseNode) -> bool:
    if isinstance(node, ImageNode):
        return bool(node.image or node.image_path or node.image_url)
    if not isinstance(node, Node):
        return False
    text = node.text_resource
    if text and not text.text and (text.data or text.path or text.url):
        return True
    return bool(node.image_resource or node.audio_resource or node.video_resource)


class MediaPassage(Passage):
    """The text of a node that has media too."""

    node_id: str


class MediaAwareFilter(RelevanceFilter):
    """Counts a `MediaPassage` as not judged, so that the policy decides as it does in an outage."""

    @classmethod
    def like(cls, relevance: RelevanceFilter) -> Self:
        copy = cls.__new__(cls)
        vars(copy).update(vars(relevance))
        return copy

    def _candidate(
        self, passage: Passage, evidence: Mapping[str, Evidence], standing: Standing | None = None
    ) -> Candidate:
        by_text = super()._candidate(passage, evidence, standing)
        if not isinstance(passage, MediaPassage):
            return by_text
        unread = {name: replace(own, outcome=UNREADABLE) for name, own in evidence.items()}
        for name, rule in self.policy.for_filter().rules.items():
            # What a screen found in the text still drops the node, or is redacted if it stays.
            is_found = rule.action == "drop" and by_text.results[name].fired
            if is_found and (not rule.redact or rule.fallback(UNREADABLE) == "keep"):
                unread[name] = evidence[name]
        candidate = super()._candidate(passage, unread)
        # Two images with one caption, or none, are not duplicates. Findings need the real text.
        return candidate if candidate.findings else replace(candidate, text=passage.node_id)
