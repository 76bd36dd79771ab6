"""A support desk with an assistant on each ticket's page."""

import argparse
import functools
import os
import secrets
from pathlib import Path
from typing import Annotated

import uvicorn
from agent import agent, bind
from desk import SESSION_SECONDS, Desk, Row
from fastapi import APIRouter, Depends, FastAPI, Form, HTTPException, Request
from fastapi import Path as InPath
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from fastapi.templating import Jinja2Templates
from starlette.concurrency import run_in_threadpool
from starlette.middleware.sessions import SessionMiddleware

import handspan.server
from handspan import Agent, ConfigError

HERE = Path(__file__).parent
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

templates = Jinja2Templates(HERE / "templates")  # it escapes every value


def create_app(desk: Desk, assistant: Agent, secret: str, host: str | None = None) -> FastAPI:
    """`host` is the public name, served over HTTPS. With none, the desk is for this machine."""
    app = FastAPI(
        openapi_url=None, exception_handlers={HTTPException: show_error, RequestValidationError: show_error}
    )
    app.state.desk, app.state.assistant, app.state.deps = desk, assistant, functools.partial(bind, desk)
    app.add_middleware(SessionMiddleware, secret, "desk", max_age=SESSION_SECONDS, https_only=bool(host))
    app.include_router(pages)
    app.mount("/static", StaticFiles(directory=HERE / "static"))

    # The chat, its history, reconnecting and approvals. It refuses requests from other sites' pages.
    chat = handspan.server.create_app(
        assistant,
        user=lambda request: desk.user_of(request.session.get("id")),
        deps=app.state.deps,
        hosts=[host] if host else [],
        max_body_bytes=20_000,
    )
    app.mount("/assistant", chat)
    return app


def page(request: Request, name: str, status: int = 200, **values: object):
    desk = request.app.state.desk
    user = desk.user_of(request.session.get("id"))
    csrf = request.session.get("csrf") or secrets.token_urlsafe(32)
    request.session["csrf"] = csrf
    values |= {"user": user, "is_manager": desk.is_manager(user), "csrf": csrf}
    return templates.TemplateResponse(request, name, values, status, HEADERS)


def check_csrf(request: Request, csrf: Annotated[str, Form()] = "") -> None:
    if not csrf or not secrets.compare_digest(csrf.encode(), request.session.get("csrf", "").encode()):
        raise HTTPException(403, "This form has expired. Go back, and reload the page.")


def signed_in(request: Request) -> str:
    if user := request.app.state.desk.user_of(request.session.get("id")):
        return user
    raise HTTPException(303, headers={"Location": "/sign-in"})


User = Annotated[str, Depends(signed_in)]


def visible_ticket(request: Request, user: User, ticket_id: Annotated[int, InPath(ge=1, lt=10**18)]) -> Row:
    if ticket := request.app.state.desk.ticket(user, ticket_id):
        return ticket
    raise HTTPException(404, "There is no such ticket.")


Ticket = Annotated[Row, Depends(visible_ticket)]
Line = Annotated[str, Form(max_length=200)]
Text = Annotated[str, Form(max_length=8000)]  # the pages allow 4,000, and send a line end as two

pages = APIRouter()
post = functools.partial(pages.post, dependencies=[Depends(check_csrf)])


@pages.get("/sign-in")
def show_sign_in(request: Request):
    return page(request, "sign_in.html")


@post("/sign-in")
def sign_in(request: Request, name: Line, password: Line):
    if not (session := request.app.state.desk.sign_in(name.strip().lower(), password)):
        return page(request, "sign_in.html", 401, failed=True)
    request.session.clear()
    request.session["id"] = session
    return RedirectResponse("/", 303)


@post("/sign-out")
def sign_out(request: Request):
    request.app.state.desk.sign_out(request.session.get("id"))
    request.session.clear()
    return RedirectResponse("/sign-in", 303)


@pages.get("/")
def list_tickets(request: Request, user: User):
    return page(request, "tickets.html", tickets=request.app.state.desk.tickets(user))


@post("/tickets")
def open_ticket(request: Request, user: User, subject: Line, body: Text):
    desk = request.app.state.desk
    ticket_id = desk.open_ticket(user, subject)
    desk.add_message(ticket_id, "customer", body)
    return RedirectResponse(f"/tickets/{ticket_id}", 303)


@pages.get("/tickets/{ticket_id}")
def show_ticket(request: Request, ticket: Ticket):
    return page(request, "ticket.html", ticket=ticket, messages=request.app.state.desk.messages(ticket["id"]))


@post("/tickets/{ticket_id}/messages")
def reply(request: Request, user: User, ticket: Ticket, body: Text):
    role = "customer" if user == ticket["customer"] else "support"
    request.app.state.desk.add_message(ticket["id"], role, body)
    return RedirectResponse(f"/tickets/{ticket['id']}", 303)


@pages.get("/inbox")
async def show_inbox(request: Request, user: User):
    state = request.app.state
    waiting = await state.assistant.inbox(by=user, deps=state.deps)
    rows = [(each, state.deps(each.user, each.conversation).ticket_id) for each in waiting]
    return await run_in_threadpool(page, request, "inbox.html", rows=rows)


def show_error(request: Request, error: Exception):
    if isinstance(error, RequestValidationError):
        return page(request, "error.html", 400, message="Something is missing, malformed or too long.")
    if error.status_code == 303:
        return RedirectResponse(error.headers["Location"], 303)
    return page(request, "error.html", error.status_code, message=error.detail)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", default=agent.model, help="provider:name")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--data", type=Path, default=HERE / "data", help="the folder for the databases")
    parser.add_argument("--public-host", help="the name that your HTTPS proxy serves the desk under")
    options = parser.parse_args()
    try:
        options.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        assistant = agent.replace(model=options.model, store=f"sqlite:///{options.data / 'runs.db'}")
    except (ConfigError, OSError) as error:
        parser.error(str(error))

    desk = Desk(options.data / "desk.db")
    if not desk.has_users():
        password = os.environ.get("DESK_PASSWORD")
        if not password:
            password = secrets.token_urlsafe(9)
            print(f"The password is {password} (it is shown only once).")
        desk.add_samples(password)
    print(f"Sign in at http://127.0.0.1:{options.port} as ann, bob or mia (the manager).", flush=True)

    # Without DESK_SECRET, a restart signs everyone out.
    secret = os.environ.get("DESK_SECRET") or secrets.token_urlsafe(32)
    uvicorn.run(create_app(desk, assistant, secret, options.public_host), port=options.port)


if __name__ == "__main__":
    main()
