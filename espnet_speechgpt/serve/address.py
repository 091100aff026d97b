"""Where the server listens."""

import ipaddress
import socket

KEY_VARIABLE = "SPEECHGPT_API_KEY"


def bind(host: str, port: int, api_key: str | None) -> socket.socket:
    """A socket that doesn't listen yet, so that a bad address fails before the model loads."""
    if not 0 <= port < 2**16:
        raise ValueError(f"--port must be from 0 to 65535, not {port}")
    if api_key is not None and not (api_key.isascii() and api_key.split() == [api_key]):
        raise ValueError("the API key must be ASCII, with no spaces, and not empty")
    try:
        addresses = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(addresses, key=lambda each: each[0])  # IPv4 first
        if not api_key and not ipaddress.ip_address(address[0]).is_loopback:
            raise ValueError(
                f"other machines can reach {host}, so it needs a key: set {KEY_VARIABLE}"
            )
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except OSError as error:
        raise ValueError(f"can't listen on {host}, port {port}: {error.strerror}") from None
    return bound


def url_of(bound: socket.socket) -> str:
    host, port, *_ = bound.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
