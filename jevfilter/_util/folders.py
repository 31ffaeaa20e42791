"""Where jevfilter keeps what it can make again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if folder := os.environ.get("JEVFILTER_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jevfilter"
