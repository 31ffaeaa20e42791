"""Every public name, argument, flag and route. A line of surface.txt may never be taken back.

python tests/test_surface.py >> tests/surface.txt
"""

import argparse
import importlib
import inspect
import re
from pathlib import Path

from pydantic import BaseModel

from jevfilter.cli.arguments import build_parser
from jevfilter.services.server.app import create_app

PACKAGES = ("jevfilter", "jevfilter.testing", "langchain_jevfilter", "llama_index_jevfilter")


def arguments(function):
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def members(kind):
    """Those that we define, and not a framework's."""
    ours = [base for base in kind.__mro__ if "jevfilter" in base.__module__]
    if issubclass(kind, BaseModel):
        own = {name for base in ours for name in vars(base).get("__annotations__", ())}
        yield from (f".{name}" for name in kind.model_fields if name in own)
    elif any("__init__" in vars(base) for base in ours):
        yield arguments(kind.__init__)
    for name in sorted({name for base in ours for name in vars(base)}):
        if not name.startswith(("_", "model_")):
            member = getattr(kind, name)
            yield f".{name}{arguments(member) if inspect.isroutine(member) else ''}"


def python():
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            yield (full := f"{package.__name__}.{name}")
            public = getattr(package, name)
            parts = members(public) if inspect.isclass(public) else [arguments(public)]
            yield from (full + part for part in parts)


def commands(parser):
    words = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            yield from (line for sub in action.choices.values() for line in commands(sub))
        elif action.dest != "help":
            words += action.option_strings or [action.metavar]
    yield from (f"{parser.prog} {word}" for word in words)


def routes():
    schema = create_app(None).openapi()
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            yield (route := f"{method.upper()} {path}")
            if body := operation.get("requestBody"):
                name = body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
                yield from (
                    f"{route} {key}" for key in schema["components"]["schemas"][name]["properties"]
                )


def surface():
    return [*python(), *commands(build_parser()), *routes()]


def promised():
    return Path(__file__).with_name("surface.txt").read_text().splitlines()


def unlisted():
    return [line for line in surface() if line not in promised()]


def is_kept(line, now):
    """A signature may gain keyword arguments with defaults, at its end."""
    added = re.compile(re.escape(line[:-1]) + r"(, \*)?(, \w+=[^,]+)+\)")
    return line in now or (line.endswith(")") and any(map(added.fullmatch, now)))


def test_all_that_was_promised_is_there():
    now = surface()
    assert [line for line in promised() if not is_kept(line, now)] == []


def test_all_that_is_there_is_listed():
    assert unlisted() == []


def test_every_public_name_is_documented():
    for package in map(importlib.import_module, PACKAGES):
        assert all(getattr(package, name).__doc__ for name in package.__all__)


if __name__ == "__main__":
    print("".join(f"{line}\n" for line in unlisted()), end="")
