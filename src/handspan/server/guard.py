"""What every request passes first: where it comes from, who sends it, its size, and the server's load."""

from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from handspan.core.execution import report
from handspan.server.access import Access
from handspan.server.http import Refusal, overloaded

USER = "handspan.user"
MAX_BODY_BYTES = 8 * 2**20
MAX_REQUESTS = 4000


class Guard:
    """ASGI middleware. `is_public` says which paths need no credentials."""

    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        is_public: Callable[[str], bool] = lambda _: False,
        max_body_bytes: int = MAX_BODY_BYTES,
        max_requests: int = MAX_REQUESTS,
    ) -> None:
        self._app = app
        self._access = access
        self._is_public = is_public
        self._max_body_bytes = max_body_bytes
        self._places = max_requests
        self._entry: ASGIApp = self._answer
        if access.origins:
            self._entry = CORSMiddleware(
                self._answer, access.origins, ("GET", "POST", "DELETE"), ("*",), allow_credentials=True
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._entry(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        answered = False

        async def watched(message: Message) -> None:
            nonlocal answered
            answered = True
            await send(message)

        self._places -= 1
        try:
            await self._app(await self._admit(scope), self._limited(receive), watched)
            return
        except ClientDisconnect:
            return
        except Refusal as error:
            refusal = error
        except HTTPException as error:  # from the application's user or deps function
            refusal = Refusal(error.status_code, "refused", str(error.detail), error.headers)
        except Exception as error:
            report("A request failed", error)
            refusal = Refusal(500, "server_error", "The server failed. Its log says why.")
        finally:
            self._places += 1
        if not answered:
            await refusal.response()(scope, receive, send)

    async def _admit(self, scope: Scope) -> Scope:
        path = scope["path"].removeprefix(scope.get("root_path", ""))  # below where the app is mounted
        is_public = self._is_public(path)
        if is_public and path == "/health":  # a load balancer asks by any name
            return scope
        headers = Headers(scope=scope)
        self._access.check_source(scope, headers)
        if self._places < 0:
            raise overloaded()
        if not is_public:
            scope = {**scope, USER: await self._access.identify(scope, headers)}
        if (length := headers.get("content-length", "")).isdecimal():
            self._check_size(int(length))
        return scope

    def _limited(self, receive: Receive) -> Receive:
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            self._check_size(size)
            return message

        return counted

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise Refusal(413, "too_large", f"The body is over the limit of {self._max_body_bytes:,} bytes.")


def user_of(request: Request) -> str | None:
    user: str | None = request.scope[USER]
    return user
