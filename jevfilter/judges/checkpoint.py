"""Finds a model's files: in a folder, in the Hugging Face cache, or else by downloading them."""

import contextlib
import functools
import hashlib
import json
import logging
import re
import uuid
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
            self.config: dict[str, Any] = dict(json.loads(self._sound("config.json").read_bytes()))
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

    def verify(self) -> None:
        """Check every downloaded file against its hash. That reads all the weights."""
        for pattern in _FILES:
            for path in self._folder.glob(pattern):
                self._sound(path.name)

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
        return self._sound(path.name) if path.is_file() else self._converted_tokenizer()

    def processor_file(self) -> Path | None:
        """Find the settings for images, if there are any and they can be had."""
        names = ["processor_config.json", "preprocessor_config.json"]
        if self.revision and not any(self.file(name).is_file() for name in names):
            with contextlib.suppress(ConfigError):
                self._fetch(self.revision, names)
        return next((self._sound(name) for name in names if self.file(name).is_file()), None)

    def _converted_tokenizer(self) -> Path:
        """Older models have only a vocabulary, which is converted once and named by its hash."""
        key = _digest(self.identity.encode())
        for path in cache_folder().glob(f"{key}-*.json"):
            with contextlib.suppress(OSError):
                if path.stem == f"{key}-{_digest(path.read_bytes())}":
                    return path
            logger.warning("Converting %s again: it does not match its checksum.", path)
        sources = ["tokenizer_config.json", *_VOCABULARIES]
        if self.revision:
            self._fetch(self.revision, sources)
        if not any(self.file(name).is_file() for name in _VOCABULARIES):
            raise ConfigError(f"{self.name} has no tokenizer.json.")
        for name in sources:
            self._sound(name)
        content = self._older_tokenizer().to_str().encode()
        _write(path := cache_folder() / f"{key}-{_digest(content)}.json", content)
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
        index = self._sound("model.safetensors.index.json")
        if not index.is_file():
            return [self.file("model.safetensors")]
        return sorted({self.file(n) for n in json.loads(index.read_bytes())["weight_map"].values()})

    def _missing(self) -> str | None:
        return next((path.name for path in self.weight_files if not path.is_file()), None)

    def _sound(self, name: str) -> Path:
        """Give a file's path. If it is a damaged download, download it again first."""
        path = self.file(name)
        if not self.revision or not _is_damaged(path):
            return path
        from huggingface_hub import hf_hub_download

        logger.warning("Downloading %s again: it does not match its hash.", path)
        problem = f"{path} is damaged, and downloading it again"
        advice = f"Check the network, HF_HUB_OFFLINE and the disk, or replace {path.resolve()}."
        try:
            hf_hub_download(self._repository, name, revision=self.revision, force_download=True)
        except Exception as error:
            raise ConfigError(f"{problem} failed ({type(error).__name__}). {advice}") from error
        if _is_damaged(path):
            raise ConfigError(f"{problem} did not help. {advice}")
        return path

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


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _write(path: Path, content: bytes) -> None:
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise ConfigError(
            f"{path} cannot be written ({error.strerror}). Make room there, make it writable, or "
            "set JEVFILTER_CACHE to another folder."
        ) from error


def _is_damaged(path: Path) -> bool:
    """The hub's cache links each file to a blob, whose name is the hash of its content."""
    if not (path.is_symlink() and path.is_file()):
        return False
    name = path.readlink().name
    if re.fullmatch("[0-9a-f]{64}", name):  # A large file, kept in LFS.
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() != name
    if re.fullmatch("[0-9a-f]{40}", name):  # Git's hash. A mirror may leave out Git's header.
        content = path.read_bytes()
        forms = (header + content for header in (b"blob %d\0" % len(content), b""))
        return all(hashlib.sha1(form, usedforsecurity=False).hexdigest() != name for form in forms)
    return False
