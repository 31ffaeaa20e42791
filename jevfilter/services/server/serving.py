"""Runs the server on a socket."""

import ipaddress
import logging
import socket

import uvicorn

from jevfilter.core.errors import ConfigError
from jevfilter.services.runtime.service import tuned_interpreter
from jevfilter.services.server.app import create_app, with_shortcuts
from jevfilter.services.server.backend import Backend
from jevfilter.services.server.connections import Connection

logger = logging.getLogger("jevfilter")

_DRAIN_SECONDS = 25


def listen(host: str, port: int, *, may_be_public: bool) -> socket.socket:
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        if not may_be_public and not ipaddress.ip_address(address[0]).is_loopback:
            raise ConfigError(
                f"anybody who can reach {host} could use this server. Make a key with "
                "`jevfilter keys add`, or pass --no-keys."
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, OverflowError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ConfigError(f"cannot listen on {host}:{port}: {reason}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def server_for(backend: Backend) -> uvicorn.Server:
    # No access log: a path may hold an item's id, and the metrics count the requests.
    config = uvicorn.Config(
        with_shortcuts(create_app(backend)),
        log_config=None,
        access_log=False,
        server_header=False,
        http=Connection,
        ws="none",
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    return uvicorn.Server(config)


def serve(backend: Backend, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    facts = {"url": f"http://{f'[{host}]' if ':' in host else host}:{port}"}
    facts |= {"judge": backend.judge.name, "database": str(backend.database.name)}
    logger.info("Listening", extra=facts | {"needs_keys": backend.access.has_keys})
    with tuned_interpreter():
        server_for(backend).run([listener])
