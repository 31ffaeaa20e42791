"""Finds a model's files: in a folder, in the Hugging Face cache, or else by downloading them."""

import functools
import hashlib
import json
import logging
import os
from pathlib import Path
from typing import Any, Literal

from jevfilter._util.folders import cache_folder
from jevfilter.core.errors import ConfigError, require_extra

logger = logging.getLogger("jevfilter")

Kind = Literal["reranker", "entailment", "classifier", "language"]

# No pickled weights and no code: loading a model must not run anything that came with it.
_FILES = (
    "config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
_VOCABULARIES = ("vocab.txt", "vocab.json", "merges.txt")
_PLAIN_BERT = {"do_lower_case", "max_len", "model_max_length", "init_inputs"}
"""A vocabulary with no other settings than these is converted without transformers."""


class Checkpoint:
    """A model named as a folder, as `owner/model`, or as `owner/model@revision`."""

    def __init__(self, name: str) -> None:
        self.name = name
        folder = Path(name).expanduser()
        self._repository, _, revision = name.partition("@")
        revision = revision or "main"
        self._is_folder = folder.is_dir() or folder.is_absolute() or name.startswith(".")
        if self._is_folder:
            if not (folder / "config.json").is_file():
                raise ConfigError(f"{name} is not a model's folder: it has no config.json.")
            self._folder = folder
        else:
            self._folder = self._cached(revision) or self._fetch(revision)
        try:
            self.config: dict[str, Any] = dict(json.loads(self.file("config.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            raise ConfigError(f"the config.json of {name} cannot be read.") from None

    def file(self, name: str) -> Path:
        return self._folder / name

    @functools.cached_property
    def identity(self) -> str:
        """The commit of a hub model, or a hash of a folder's content."""
        if not self._is_folder:
            return f"{self._repository}@{self._folder.name}"
        digest = hashlib.sha256()
        patterns = _FILES if self.file("tokenizer.json").exists() else _FILES + _VOCABULARIES
        for path in sorted(path for pattern in patterns for path in self._folder.glob(pattern)):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    @functools.cached_property
    def kind(self) -> Kind:
        """What the model can be asked, going by its head."""
        architecture = (self.config.get("architectures") or ["unknown"])[0]
        if architecture.endswith("ForSequenceClassification"):
            if len(self.labels) == 1:
                return "reranker"
            return "classifier" if self.entailment_index is None else "entailment"
        if architecture.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")):
            return "language"
        raise ConfigError(
            f"{self.name} ({architecture}) cannot be a judge. Name a sequence classifier, "
            "a reranker or an instruction-tuned language model."
        )

    @property
    def labels(self) -> list[str]:
        """A classifier's, in the order of its outputs."""
        named = self.config.get("id2label") or {}
        count = len(named) or self.config.get("num_labels", 2)
        return [str(named.get(str(n), f"LABEL_{n}")) for n in range(count)]

    @property
    def entailment_index(self) -> int | None:
        return next((i for i, n in enumerate(self.labels) if n.lower().startswith("entail")), None)

    def download(self) -> Path:
        """Make sure that the weights are on disk, and return their folder."""
        if self.revision and (self._missing() or not self.file("tokenizer_config.json").exists()):
            logger.info("Downloading %s. This happens once.", self._repository)
            self._fetch(self._folder.name, list(_FILES))
        if missing := self._missing():
            raise ConfigError(
                f"{self.name} has no {missing}. Load it with transformers, call `save_pretrained` "
                "on the model and its tokenizer, and name that folder."
            )
        return self._folder

    @property
    def revision(self) -> str | None:
        """The commit of a hub model."""
        return None if self._is_folder else self._folder.name

    @property
    def source(self) -> str:
        """The folder, or the hub's name without a revision."""
        return str(self._folder) if self._is_folder else self._repository

    @property
    def is_diffusion(self) -> bool:
        return bool(self.config.get("model_type") == "diffusion_gemma")

    def tokenizer_file(self) -> Path:
        """Find `tokenizer.json`, without downloading the weights."""
        path = self.file("tokenizer.json")
        if not path.is_file() and self.revision:
            self._fetch(self.revision, [path.name])
        return path if path.is_file() else self._converted_tokenizer()

    def _converted_tokenizer(self) -> Path:
        """Older models have only a vocabulary, which is converted once."""
        path = cache_folder() / f"{hashlib.sha256(self.identity.encode()).hexdigest()[:16]}.json"
        if not path.is_file():
            if self.revision:
                self._fetch(self.revision, ["tokenizer_config.json", *_VOCABULARIES])
            if not any(self.file(name).is_file() for name in _VOCABULARIES):
                raise ConfigError(f"{self.name} has no tokenizer.json.")
            path.parent.mkdir(parents=True, exist_ok=True)
            self._older_tokenizer().save(str(draft := path.with_suffix(f".{os.getpid()}")))
            draft.replace(path)
        return path

    def _older_tokenizer(self) -> Any:
        settings = self.file("tokenizer_config.json")
        own = json.loads(settings.read_bytes()) if settings.is_file() else {}
        if self.config.get("model_type") == "bert" and own.keys() <= _PLAIN_BERT:
            from tokenizers import BertWordPieceTokenizer

            lowercase = own.get("do_lower_case", True)
            return BertWordPieceTokenizer(str(self.file("vocab.txt")), lowercase=lowercase)
        require_extra(f"The tokenizer of {self.name}", "torch", "transformers")
        from transformers import AutoTokenizer

        tokenizer: Any = AutoTokenizer.from_pretrained(self._folder, trust_remote_code=False)
        return tokenizer.backend_tokenizer

    @property
    def weight_files(self) -> list[Path]:
        index = self.file("model.safetensors.index.json")
        if not index.is_file():
            return [self.file("model.safetensors")]
        return sorted({self.file(n) for n in json.loads(index.read_bytes())["weight_map"].values()})

    def _missing(self) -> str | None:
        return next((path.name for path in self.weight_files if not path.is_file()), None)

    def _cached(self, revision: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        try:
            path = try_to_load_from_cache(self._repository, "config.json", revision=revision)
        except ValueError:
            raise ConfigError(f"{self.name!r} is neither a folder nor a model's name.") from None
        return Path(path).parent if isinstance(path, str) else None

    def _fetch(self, revision: str, files: list[str] | None = None) -> Path:
        """Download these files, or else only the configuration, which settles the commit."""
        from huggingface_hub import hf_hub_download, snapshot_download

        try:
            if files is None:
                config = hf_hub_download(self._repository, "config.json", revision=revision)
                return Path(config).parent
            return Path(
                snapshot_download(self._repository, revision=revision, allow_patterns=files)
            )
        except Exception as error:
            raise ConfigError(
                f"cannot download {self.name} ({type(error).__name__}). Check the name, the "
                "network and HF_HUB_OFFLINE, and set HF_TOKEN if the model is gated."
            ) from error
