"""Writes a policy as TOML."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

import tomli_w

from jevfilter.policy import Policy

_NUMBER = r"-?\d[\d.e+-]*"
_PAIR = re.compile(rf"\[\n +({_NUMBER}),\n +({_NUMBER}),\n *\]")


def to_toml(policy: Policy, comment: str) -> str:
    """Leave the name out, so that the file's own is used. Numbers are written in full."""
    table = policy.model_dump(mode="json", exclude_defaults=True, exclude={"name"})
    return commented({"version": policy.version} | table, comment)


def commented(table: Mapping[str, Any], comment: str) -> str:
    heading = textwrap.indent(textwrap.fill(re.sub(r"[\x00-\x1f\x7f]", " ", comment), 96), "# ")
    body = _PAIR.sub(r"[\1, \2]", tomli_w.dumps(table))
    return f"{heading}\n{body}"
