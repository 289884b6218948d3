"""Which key a server is sent, and whether a proxy may stand before it."""

import os
from ipaddress import IPv6Address, ip_address

import httpx2

from whisperq.runtimes.variant import KEY_VARIABLE

_OPENAI_HOST = "api.openai.com"
_OPENAI_KEY = "OPENAI_API_KEY"


def key_for(url: httpx2.URL) -> tuple[str, str]:
    """(the variable, its key), or two empty strings. Another program's variable goes only to that kind of server."""
    openai = url.scheme == "https" and f".{url.host}".endswith(f".{_OPENAI_HOST}")
    names = KEY_VARIABLE, _OPENAI_KEY if openai else "VLLM_API_KEY"
    return next(((name, key) for name in names if (key := os.environ.get(name, "").strip())), ("", ""))


def key_advice(variable: str) -> str:
    """For a refusal, given the variable whose key was sent."""
    if variable:
        return f"It was sent the key in {variable}. Put its key in {KEY_VARIABLE}."
    withheld = f" {_OPENAI_KEY} is sent only to https://{_OPENAI_HOST}." if os.environ.get(_OPENAI_KEY) else ""
    return f"Put its key in {KEY_VARIABLE}.{withheld}"


def is_this_machine(url: httpx2.URL) -> bool:
    try:
        address = ip_address(url.host)
    except ValueError:
        return url.host.rstrip(".").rpartition(".")[2] == "localhost"
    address = (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
    return address.is_loopback or address.is_unspecified  # servers print 0.0.0.0 as their address
