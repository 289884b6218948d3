"""Which key a server is sent, and whether a proxy may stand before it."""

import os
from ipaddress import IPv6Address, ip_address

import httpx2

from whisperq.runtimes.variant import KEY_ADVICE

_OPENAI_HOST = "api.openai.com"
_OPENAI_KEY = "OPENAI_API_KEY"


def key_for(url: httpx2.URL, variable: str | None) -> tuple[str, str]:
    """(the variable, its key), or two empty strings. A server gets no key that was not named for it."""
    openai = url.scheme == "https" and f".{url.host}".endswith(f".{_OPENAI_HOST}")
    name = variable or _OPENAI_KEY * openai
    return (name, key) if (key := os.environ.get(name, "").strip()) else ("", "")


def key_advice(variable: str) -> str:
    """For a refusal, given the variable whose key was sent."""
    return f"It was sent the key in {variable}. {KEY_ADVICE}" if variable else KEY_ADVICE


def is_this_machine(url: httpx2.URL) -> bool:
    try:
        address = ip_address(url.host)
    except ValueError:
        return url.host.rstrip(".").rpartition(".")[2] == "localhost"
    address = (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
    return address.is_loopback or address.is_unspecified  # servers print 0.0.0.0 as their address
