"""Who may ask, and how much: checked before a request's body is read."""

import asyncio
import hmac
import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

UPLOAD_SECONDS = 120.0

# They say nothing of the model's results, and a browser or a load balancer asks for them without a token.
_OPEN_PATHS = frozenset({"/", "/page.js", "/page.css", "/health", "/docs", "/openapi.json"})
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


@dataclass(frozen=True)
class Policy:
    """`hosts` are the names, besides localhost and any IP address, under which the service may be reached."""

    max_body: int
    max_queue: int
    token: str = ""
    hosts: tuple[str, ...] = ()


class Guard:
    def __init__(self, app: ASGIApp, policy: Policy) -> None:
        self.app, self.policy, self.admitted = app, policy, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if refusal := self._refusal(scope):
            response = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            return await response(scope, receive, marked)
        is_work = scope["method"] == "POST"
        self.admitted += is_work
        try:
            return await self.app(scope, self._limited(receive), marked)
        finally:
            self.admitted -= is_work

    def _refusal(self, scope: Scope) -> HTTPException | None:
        headers, policy = Headers(scope=scope), self.policy
        host, origin = headers.get("host", ""), headers.get("origin")
        # A page elsewhere can point a name of its own at this machine, but cannot make an address its own.
        if not (_is_address(name := _host_name(f"//{host}")) or name in ("localhost", *policy.hosts)):
            return HTTPException(403, "This service does not answer to that Host. Start it with --allow-host NAME.")
        if origin and origin.partition("://")[2].lower() != host.lower() and _host_name(origin) not in policy.hosts:
            return HTTPException(403, "Pages of another Origin may not use this service. Use its own page.")
        if policy.token and scope["path"] not in _OPEN_PATHS and not self._has_token(headers):
            advice = "This service needs its token. Send the header `Authorization: Bearer TOKEN`."
            return HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
        if int(headers.get("content-length", 0)) > policy.max_body:
            return self._too_large()
        if scope["method"] == "POST" and self.admitted >= policy.max_queue:
            advice = f"The service is busy with {self.admitted} requests. Try again in a moment."
            return HTTPException(503, advice, {"Retry-After": "1"})
        return None

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(token.strip().encode("latin-1"), self.policy.token.encode())
        return matches and scheme.lower() == "bearer"

    def _too_large(self) -> HTTPException:
        limit = f"{self.policy.max_body:,} bytes"
        return HTTPException(413, f"The upload is over {limit}. Send less, or start the service with --max-body.")

    def _limited(self, receive: Receive) -> Receive:
        """A chunked body states no length, and one that stalls would hold its place in the queue for ever."""
        received, deadline = 0, asyncio.get_running_loop().time() + UPLOAD_SECONDS

        async def limited() -> Message:
            nonlocal received
            try:
                async with asyncio.timeout_at(deadline if received >= 0 else None):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"The upload took over {UPLOAD_SECONDS:g} s. Send it again.") from None
            received += len(message.get("body", b""))
            if received > self.policy.max_body:
                raise self._too_large()
            if not message.get("more_body"):
                received = -1
            return message

        return limited


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
