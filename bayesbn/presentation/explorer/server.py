"""The live view as a page for a browser on this machine."""

import secrets
import socket
from collections.abc import Callable
from contextlib import suppress

import jinja2
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from bayesbn.errors import ModelError
from bayesbn.presentation.explorer.view import View, asset

_LOOPBACK = "127.0.0.1"


def application(view: View, title: str, token: str) -> Starlette:
    """Give the page and its answers to whoever has the token."""
    template, nonce = jinja2.Template(asset("page.html"), autoescape=True), secrets.token_hex(16)
    own = {"title": title, "nonce": nonce, "js": asset("explorer.js"), "css": asset("explorer.css")}
    headers = {
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
        "Content-Security-Policy": f"default-src 'none'; script-src 'nonce-{nonce}'; "
        f"style-src 'nonce-{nonce}'; connect-src 'self'; img-src data:; frame-ancestors 'none'",
    }

    async def respond(request: Request) -> Response:
        offered = request.query_params.get("token", "")
        if not secrets.compare_digest(offered.encode(), token.encode()):
            raise HTTPException(403, "Open the whole address that bayesbn explore printed.")
        if request.method != "POST":
            page = await run_in_threadpool(template.render, own, scene=view.scene, shown=view.shown)
            return HTMLResponse(page, 200, headers)
        try:
            asked = await request.json()
        except ValueError as error:
            raise HTTPException(400, "The request is not JSON.") from error
        return JSONResponse(await run_in_threadpool(view.reply, asked), 200, headers)

    # Another site could give its own name this address.
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=[_LOOPBACK, "localhost"])
    return Starlette(routes=[Route("/", respond, methods=["GET", "POST"])], middleware=[hosts])


def serve(view: View, title: str, port: int, announce: Callable[[str], None]) -> None:
    """Announce the page's address, and serve it until interrupted. Port 0 takes any free one."""
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise ModelError(
            f"Port {port} cannot be used: {error.strerror}. Leave out --port to take a free one."
        ) from error
    token = secrets.token_urlsafe(24)
    # An access log would hold the token.
    config = uvicorn.Config(application(view, title, token), log_level="error", access_log=False)
    with listener, suppress(KeyboardInterrupt):
        announce(f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}")
        uvicorn.Server(config).run([listener])
