"""Running the server on a port."""

import ipaddress
import logging
import os
import socket
from contextlib import suppress
from dataclasses import replace

import uvicorn
from pydantic import SecretStr

from ..errors import InputError
from ..model import Model
from .app import Server, ServerConfig
from .connections import IDLE_SECONDS, Connection, most_connections

_KEY_VARIABLE = "TINYSEARCH_API_KEY"
_LOGGER = logging.getLogger("tinysearch")


def serve(model: Model, config: ServerConfig) -> int:
    """Until SIGTERM or Ctrl-C, after which the requests in hand are finished. Gives how many were answered."""
    key = config.api_key.get_secret_value() if config.api_key is not None else os.environ.get(_KEY_VARIABLE)
    if key is not None:
        # A secret that was made with echo ends in a line break, which no header can hold.
        config = replace(config, api_key=SecretStr(key.strip()))
        if not key.strip():
            raise InputError(f"The key is empty. Give one with --api-key or {_KEY_VARIABLE}, or leave out both.")
        if not key.strip().isprintable():
            raise InputError("The key has a line break or a control character within it. Give one line of text.")
    server = Server(model, config)
    with _listening(config) as listener:
        host, port = listener.getsockname()[:2]
        _LOGGER.info(f"Serving {str(model.folder.path)!r} at http://{f'[{host}]' if ':' in host else host}:{port}")
        options = uvicorn.Config(
            server.app,
            http=Connection,
            ws="none",
            timeout_keep_alive=IDLE_SECONDS,
            # This many are accepted at a time, some turns before any is counted or dropped.
            backlog=most_connections() // 4,
            log_config=None,
            access_log=False,
            lifespan="off",
            proxy_headers=False,
        )
        # uvicorn raises the signal again once it has stopped.
        with suppress(KeyboardInterrupt):
            uvicorn.Server(options).run([listener])
    return server.answered


def _listening(config: ServerConfig) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        # A name is resolved only once, so the address that is checked is the one that is bound.
        host, _, *scope = socket.getaddrinfo(config.host or None, 0, family, flags=socket.AI_PASSIVE)[0][4]
        if not (config.api_key or config.allow_no_key or ipaddress.ip_address(host).is_loopback):
            raise InputError(
                f"With no key, anyone who can reach {host} could use the model. Set {_KEY_VARIABLE} to ask clients "
                "for a key, or give --allow-no-key if the server is meant to be open."
            )
        listener = socket.create_server((host, config.port, *scope), family=family)
    except (OSError, TypeError, UnicodeError, OverflowError) as error:
        raise InputError(
            f"Cannot listen at {config.host}:{config.port}: {error}. Give another --port or --host."
        ) from None
    # Connections inherit it. Without it, a reply's body waits for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
