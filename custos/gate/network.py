"""The way to an address: straight, or through the proxy that the environment names."""

import ipaddress
from urllib.parse import SplitResult, urlsplit

from custos.errors import InvalidInput


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def split_address(text: str) -> SplitResult | None:
    """None unless `text` has a host, and any port is a number."""
    try:
        url = urlsplit(text.strip().rstrip("/"))
        return url if url.hostname and url.port != 0 else None
    except ValueError:
        return None


def proxy_for(url: SplitResult) -> SplitResult | None:
    """The proxy to tunnel through, by HTTPS_PROXY, HTTP_PROXY and NO_PROXY. Loopback never has one."""
    if is_loopback(url.hostname):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    named = proxies.get("https") or proxies.get(url.scheme)
    if not named or proxy_bypass(url.netloc):
        return None
    proxy = split_address(named if "://" in named else f"http://{named}")
    if (
        proxy is None
        or proxy.path
        or proxy.query
        or proxy.fragment
        or (proxy.username and not proxy.password)
    ):
        # It is not quoted, since it may hold a password and a model reads this.
        raise InvalidInput("HTTPS_PROXY and HTTP_PROXY must look like http://[USER:PASSWORD@]HOST:PORT")
    return proxy
