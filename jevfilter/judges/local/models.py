"""Which model answers which question, and the one copy of each that a process keeps."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from jevfilter._util.pools import Pool
from jevfilter._util.sync import on_fork
from jevfilter.core.errors import ConfigError, MissingExtraError
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.roles import Role

if TYPE_CHECKING:
    from jevfilter.judges.local.readers import Reader

T = TypeVar("T")

_loading = Pool("loading")

DEFAULTS: dict[Role, str] = {
    "relevance": "cross-encoder/ms-marco-MiniLM-L6-v2@233902d25c440f23af6f7d6e94d2946bac0bee0a",
    "statements": (
        "MoritzLaurer/deberta-v3-base-zeroshot-v2.0@8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8"
    ),
    "topics": (
        "MoritzLaurer/deberta-v3-large-zeroshot-v2.0@cf44676c28ba7312e5c5f8f8d2c22b3e0c9cdae2"
    ),
    "questions": "google/flan-t5-base@7bcac572ce56db69c1ea7c8af255c5d7c9672fc2",
}
"""Stored guarantees are bound to these, so they never change. A better model gets a new role."""
SEARCH_MODELS: dict[Role, str] = {
    "search": DEFAULTS["relevance"],
    "multilingual": (
        "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1@1427fd652930e4ba29e8149678df786c240d8825"
    ),
    "similarity": "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
"""The roles that a judge offers beside the default reranker."""
MULTILINGUAL_ENTAILMENT = (
    "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
    "@b5113eb38ab63efdd7f280f8c144ea8b13f978ce"
)
"""For rules in plain words, and for claims, in other languages than English."""

_ROLES: dict[str, tuple[Role, ...]] = {
    "language": ("relevance", "statements", "topics", "questions"),
    "entailment": ("statements", "topics"),
    "reranker": ("relevance",),
}


def assign_roles(names: Sequence[str]) -> dict[Role, Checkpoint]:
    """Give each named model the roles of its kind. A specialist goes before a language model."""
    named: dict[str, Checkpoint] = {}
    for checkpoint in map(Checkpoint, names):
        if checkpoint.kind == "classifier":
            raise ConfigError(f"name a classifier as classifier:{checkpoint.name}, with `labels`.")
        if other := named.get(checkpoint.kind):
            raise ConfigError(f"{other.name} and {checkpoint.name} do the same job. Name one.")
        named[checkpoint.kind] = checkpoint
    return {role: named[kind] for kind, roles in _ROLES.items() if kind in named for role in roles}


class Reading(NamedTuple):
    precision: str
    read: str


class _Loaded:
    """Readers by model and way of reading, shared by every judge in the process."""

    def __init__(self) -> None:
        self.readers: dict[tuple[str, Reading], Reader] = {}
        self._others: dict[Hashable, Any] = {}
        self._new_locks()
        on_fork(self._new_locks)

    def _new_locks(self) -> None:
        self._lock = threading.Lock()  # One at a time, which also bounds the peak of memory.

    def load(self, identity: str, checkpoint: Checkpoint | None, how: Reading) -> None:
        with self._lock:
            if (identity, how) not in self.readers:
                self.readers[identity, how] = _read(checkpoint or Checkpoint(identity), how)

    async def reader(self, identity: str, checkpoint: Checkpoint | None, how: Reading) -> Reader:
        if (identity, how) not in self.readers:
            await _loading.run(self.load, identity, checkpoint, how)
        return self.readers[identity, how]

    async def made(self, kind: Callable[..., T], *arguments: Hashable) -> T:
        """The one `kind(*arguments)`, for a model that is no `Reader`."""
        key = (kind, *arguments)

        def make() -> None:
            with self._lock:
                if key not in self._others:
                    self._others[key] = kind(*arguments)

        if key not in self._others:
            await _loading.run(make)
        found: T = self._others[key]
        return found


loaded = _Loaded()


def _read(checkpoint: Checkpoint, how: Reading) -> Reader:
    from jevfilter.judges.local.language import LanguageModel
    from jevfilter.judges.local.networks import check_runtime, load_network, load_states
    from jevfilter.judges.local.readers import Classifier, Entailment, Reranker
    from jevfilter.judges.local.search import Searcher, Similarity

    if how.read == "similarity":
        return Similarity(checkpoint, load_states(checkpoint))
    check_runtime(checkpoint)
    checkpoint.download()
    try:
        network = load_network(checkpoint, how.precision)
        if checkpoint.kind == "language":
            return LanguageModel(checkpoint, network, whole=how.read == "likelihood")
        usual = Reranker if checkpoint.kind == "reranker" else Entailment
        if how.read in {"search", "multilingual"}:
            return Searcher(checkpoint, network)
        return (Classifier if how.read == "labels" else usual)(checkpoint, network)
    except (ConfigError, MissingExtraError):
        raise
    except Exception as error:
        raise ConfigError(
            f"cannot load {checkpoint.name}: {type(error).__name__}: {error}"
        ) from error
