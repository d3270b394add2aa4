"""Network addresses, as people type them."""

import ipaddress
from urllib.parse import urlsplit

from sarto_core.errors import UserError
from sarto_core.names import printable


def split_address(text: str, flag: str, default_port: int) -> tuple[str, int]:
    """Parse `HOST` or `HOST:PORT`, where an IPv6 address is in brackets."""
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.netloc == text and "@" not in text and parts.port != 0:
            return parts.hostname, parts.port or default_port
    except ValueError:
        pass
    raise UserError(f"{flag} {printable(text)}: write HOST or HOST:PORT, with no scheme.")


def join_address(host: str, port: int) -> str:
    """Write a host and a port as one address."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    """Say whether a host is this machine's loopback."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def choose_proxy(given: str | None, host: str) -> str | None:
    """Return `--proxy`, or else `HTTPS_PROXY` unless `NO_PROXY` exempts `host`."""
    from urllib import request

    proxy, origin = given, "--proxy"
    if given is None:
        direct = is_loopback(host) or request.proxy_bypass(host)
        proxy, origin = None if direct else request.getproxies().get("https"), "HTTPS_PROXY"
    if not proxy:
        return None
    try:
        parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if parts.scheme == "http" and parts.hostname:
            # gRPC would take 443 for a missing port.
            return f"http://{parts.netloc}" + ("" if parts.port else ":80")
    except ValueError:
        pass
    raise UserError(
        f"{origin}: write the proxy as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT."
    )


def without_password(proxy: str) -> str:
    """Return a proxy's address without its user and password."""
    return proxy.removeprefix("http://").rpartition("@")[2]
