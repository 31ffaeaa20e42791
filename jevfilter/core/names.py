"""Reads and writes a judge's name: `kind:target?option=value`."""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

from pydantic import ValidationError

from jevfilter._util.model import Model
from jevfilter._util.problems import describe, suggestion
from jevfilter.core.errors import ConfigError

M = TypeVar("M", bound=Model)


def split_name(name: str) -> tuple[str, dict[str, Any]]:
    """Give a name's target and options."""
    head, _, query = name.partition("?")
    return head.partition(":")[2], dict(parse_qsl(query, keep_blank_values=True))


def join_name(head: str, options: Mapping[str, object]) -> str:
    shown = {key: str(v).lower() if isinstance(v, bool) else v for key, v in options.items()}
    return f"{head}?{urlencode(shown, safe='/:@')}" if shown else head


def check_known(options: Collection[str], known: Collection[str]) -> None:
    for key in options:
        if key not in known:
            # What follows a stray "?" in a password would look like an option.
            shown = repr(key) if key.isidentifier() else "of that name"
            raise ConfigError(f"this judge has no option {shown}. {suggestion(key, known)}")


def validated(model: type[M], arguments: Mapping[str, object] = {}, /, **values: object) -> M:
    """Fields are taken from `values`, and else from the `arguments` of a constructor."""
    own = {name: arguments[name] for name in model.model_fields if name in arguments}
    try:
        return model.model_validate(own | values)
    except ValidationError as error:
        raise ConfigError(describe(error, model)) from None


def without_password(url: str) -> str:
    """Make a URL safe to show. A malformed one is refused, since its parts cannot be told apart."""
    try:
        parts = urlsplit(url)
        is_sound = parts.hostname and parts.port != 0 and "@" not in parts.path + parts.fragment
    except ValueError:
        is_sound = False
    if not is_sound:
        raise ConfigError(
            "the URL needs a host, and a port that is a number. "
            "Percent-encode any / ? # or @ in a password."
        )
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
