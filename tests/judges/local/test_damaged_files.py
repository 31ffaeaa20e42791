"""A damaged file is repaired or refused. It never gives a score."""

import errno
import json
import mmap
import os
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest

from jevfilter import ConfigError
from jevfilter.judges.checkpoint import Checkpoint
from jevfilter.judges.local import converted as cache
from jevfilter.judges.local.converted import CHECKSUMS_FILE, converted
from jevfilter.judges.local.head_models import ENGLISH, MULTILINGUAL, HeadModel
from jevfilter.judges.local.heads import HeadReader
from jevfilter.judges.local.models import DEFAULTS
from jevfilter.judges.local.networks import load_network

MODEL = DEFAULTS["relevance"]
WARNING = ("jevfilter", "WARNING")


def zero(path):
    size = path.stat().st_size
    path.write_bytes(bytes(size))


def flip_a_bit(path):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        content[len(content) // 2] ^= 1


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def scores():
    network = load_network(Checkpoint(MODEL), "int8")
    pairs = ([101, 4937, 102, word, 102] for word in (4937, 2958))
    return [network({"ids": ids, "types": [0, 0, 0, 1, 1]}).item() for ids in pairs]


def warnings(caplog):
    return [r.getMessage() for r in caplog.records if (r.name, r.levelname) == WARNING]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JEVFILTER_CACHE", str(tmp_path / "cache"))
    yield tmp_path / "cache"
    shutil.rmtree(tmp_path)  # The models are large.


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A cache with the converted model, and its scores."""
    Checkpoint(MODEL).download()
    path = tmp_path_factory.mktemp("sound")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JEVFILTER_CACHE", str(path))
        expected = scores()
    assert expected[0] != expected[1]
    return path, expected


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("weights.bin", zero),
        ("weights.bin", flip_a_bit),
        ("weights.bin", truncate),
        ("weights.bin", Path.unlink),
        ("model.onnx", flip_a_bit),
        (CHECKSUMS_FILE, Path.unlink),
    ],
)
def test_a_damaged_model_is_converted_again(sound, folder, caplog, name, damage):
    shutil.copytree(sound[0], folder)
    damage(next(folder.glob(f"*/{name}")))
    assert scores() == scores() == sound[1]
    assert len(warnings(caplog)) == 1


def entry(content=b"sound"):
    return converted("entry", ["data"], lambda draft: (draft / "data").write_bytes(content))


@pytest.mark.parametrize("checksums", [b"", b"\0\0", b"\xff", b"{}", b"[1]", b"null"])
def test_damaged_checksums_vouch_for_nothing(checksums):
    (entry(b"old") / CHECKSUMS_FILE).write_bytes(checksums)
    assert (entry() / "data").read_bytes() == b"sound"


def test_a_first_conversion_is_quiet_and_replaces_a_dead_process_s_draft(folder, caplog):
    (folder / "entry.draft").mkdir(parents=True)
    (folder / "entry.draft/junk").touch()
    assert {path.name for path in entry().iterdir()} == {"data", CHECKSUMS_FILE}
    assert not warnings(caplog)


def test_mapped_files_outlive_a_rebuild():
    old = entry(b"old")
    with (old / "data").open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    (old / CHECKSUMS_FILE).unlink()
    assert ((entry() / "data").read_bytes(), mapped[:]) == (b"sound", b"old")


RACER = """
import sys, time
from jevfilter.judges.local.converted import converted

def write(draft):
    print("built")
    time.sleep(0.3)
    (draft / "data").write_text("sound")

print(flush=True)
sys.stdin.read()
print((converted("entry", ["data"], write) / "data").read_text())
"""


def test_processes_that_start_together_rebuild_once():
    zero(entry() / "data")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen([sys.executable, "-c", RACER], **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    said = []
    for racer in racers:
        with racer:
            said += racer.stdout.read().split()
    assert sorted(said) == ["built", "sound", "sound", "sound"]


def test_everything_is_on_disk_before_the_entry_appears(folder, monkeypatch):
    synced = {}

    def fsync(descriptor):
        synced[os.fstat(descriptor).st_ino] = (folder / "entry").exists()

    monkeypatch.setattr(os, "fsync", fsync)
    path = entry()
    before = {one.stat().st_ino: False for one in (path, *path.iterdir())}
    assert synced == before | {folder.stat().st_ino: True}


def test_a_read_only_cache_serves_only_what_is_sound(monkeypatch):
    def refuse(_):  # Permissions would not stop root.
        raise OSError(errno.EROFS, "Read-only file system")

    path = entry()
    monkeypatch.setattr(cache, "FileLock", refuse)
    assert entry() == path
    zero(path / "data")
    with pytest.raises(ConfigError, match=r"data does not match.*Read-only.*JEVFILTER_CACHE"):
        entry()


def test_a_full_disk_leaves_nothing_behind(folder):
    def write(draft):
        (draft / "data").write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(ConfigError, match="No space left"):
        converted("entry", ["data"], write)
    assert not [path for path in folder.iterdir() if path.is_dir()]


def test_a_damaged_tokenizer_is_converted_again(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\ncat\n")
    path = Checkpoint(str(tmp_path)).tokenizer_file()
    expected = path.read_text()
    path.write_text(expected.replace("cat", "cut"))
    assert Checkpoint(str(tmp_path)).tokenizer_file().read_text() == expected


@pytest.fixture
def snapshot(sound, tmp_path, monkeypatch):
    """The model's folder in a copy of the hub's cache, and its folder in the real one."""
    original = Checkpoint(MODEL).download()
    copy = tmp_path / "hub" / original.parent.parent.name / "snapshots" / original.name
    copy.mkdir(parents=True)
    (blobs := copy.parent.parent / "blobs").mkdir()
    for path in filter(Path.is_symlink, original.iterdir()):
        (copy / path.name).symlink_to(shutil.copyfile(path, blobs / path.readlink().name))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return copy, original


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_damaged_download_is_fetched_again(sound, snapshot, monkeypatch, caplog, name):
    copy, original = snapshot

    def download(_, file, *, revision, force_download):
        assert (revision, force_download) == (copy.name, True)
        shutil.copyfile(original / file, copy / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    flip_a_bit(copy / name)
    tokenizer = Checkpoint(MODEL).tokenizer_file().read_bytes()
    assert tokenizer == (original / "tokenizer.json").read_bytes()
    assert scores() == sound[1]
    assert [name in warning for warning in warnings(caplog)] == [True]


@pytest.mark.parametrize("is_offline", [True, False])
def test_a_download_that_stays_damaged_is_not_converted(snapshot, folder, monkeypatch, is_offline):
    def download(*_, **__):
        if is_offline:
            raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    flip_a_bit(snapshot[0] / "model.safetensors")
    with pytest.raises(ConfigError, match=r"model\.safetensors is damaged"):
        scores()
    assert not list(folder.glob("*/weights.bin"))


@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink])
@pytest.mark.parametrize("model", [ENGLISH, MULTILINGUAL], ids=lambda model: model.name)
def test_damaged_heads_are_refused(tmp_path, monkeypatch, model, damage):
    damage(path := Path(shutil.copy(model.weights, tmp_path)))
    monkeypatch.setattr(HeadModel, "weights", path)
    with pytest.raises(ConfigError, match="damaged or missing"):
        HeadReader(model, "int8")
