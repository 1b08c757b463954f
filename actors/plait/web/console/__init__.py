"""The console: pages for people, served beside the API."""

from pathlib import Path

from fastapi import APIRouter, FastAPI
from fastapi.staticfiles import StaticFiles

from plait.web.console import inboxes, runs, signin, system

router = APIRouter(include_in_schema=False)
for _pages in signin, runs, inboxes, system:
    router.include_router(_pages.router)


def install(app: FastAPI) -> None:
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
