"""Letting in only the page that the printed URL leads to.

Any web page that the user has open can send requests to this machine's ports, and so can its other users.
"""

import secrets
import urllib.parse

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port may follow, since an SSH tunnel can lead here from another.
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
_SAFETY_HEADERS = {
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class RequestFilter:
    """Refuses a request that lacks the token, names another host, or comes from another site's page."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SAFETY_HEADERS)
            await send(message)

        refusal = self._refusal(scope)
        app = self._app if refusal is None else PlainTextResponse(refusal, status_code=403)
        await app(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if _host_name(host) not in _LOOPBACK_NAMES:
            return "This server answers only as 127.0.0.1 or localhost. From another machine, use an SSH tunnel."
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return "This server answers only its own page."
        given_token = scope["path"].removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(given_token.encode(errors="replace"), self._token.encode()):
            return "Open the whole URL that `rollscope watch` printed. It changes each time that the command starts."
        return None


def _host_name(host: str) -> str | None:
    try:
        return urllib.parse.urlsplit(f"//{host}").hostname
    except ValueError:
        return None
