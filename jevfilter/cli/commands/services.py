"""What the long-running commands share: their flags, and their log."""

from __future__ import annotations

import argparse
import inspect
import os
from collections.abc import Iterable
from typing import Any

from jevfilter.broker import tracing
from jevfilter.cli.io import logs


def defaults_of(service: type) -> dict[str, Any]:
    return {name: p.default for name, p in inspect.signature(service).parameters.items()}


def given_to(service: type, args: argparse.Namespace) -> dict[str, Any]:
    return {k: v for k in defaults_of(service) if (v := getattr(args, k, None)) is not None}


def add_numbers(
    parser: argparse.ArgumentParser, service: type, numbers: Iterable[tuple[str, str, str]]
) -> None:
    """Each is an argument's name, its unit and its meaning. The unit `N` is a whole number."""
    defaults = defaults_of(service)
    for name, unit, meaning in numbers:
        default = "" if defaults[name] is None else f" (default: {defaults[name]})"
        flag, kind = f"--{name.replace('_', '-')}", int if unit == "N" else float
        parser.add_argument(flag, type=kind, metavar=unit, help=meaning + default)


def add_metrics(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--metrics-port", type=int, metavar="PORT", help="serve /metrics, /healthz and /readyz")
    add("--metrics-host", metavar="HOST", help="default: 127.0.0.1")


def add_logging(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--log-format", choices=["json", "text"], help="default: text, or json when piped")
    add(
        "--log-level",
        choices=["debug", "info", "warning"],
        default="info",
        help="debug adds tracebacks, which may quote users' text (default: info)",
    )


def start_logging(args: argparse.Namespace) -> None:
    logs.configure(args.log_format, args.log_level)
    if any(os.environ.get(f"OTEL_EXPORTER_OTLP_{end}") for end in ("ENDPOINT", "TRACES_ENDPOINT")):
        os.environ.setdefault("OTEL_SERVICE_NAME", f"jevfilter-{args.command}")
        tracing.export()
