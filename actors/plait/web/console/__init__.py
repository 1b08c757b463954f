"""The console: pages for people, served beside the API."""

from pathlib import Path

from fastapi import APIRouter, FastAPI
from fastapi.staticfiles import StaticFiles

from plait.web.console import (
    approvals,
    bulk,
    doubts,
    finding,
    problems,
    runs,
    signin,
    story,
    system,
)
from plait.web.console.maps import FailedMaps
from plait.web.console.moments import Moments

PARTS = signin, finding, runs, story, bulk, approvals, doubts, problems, system
router = APIRouter(include_in_schema=False)
for _pages in PARTS:
    router.include_router(_pages.router)


def install(app: FastAPI) -> None:
    app.state.moments, app.state.failed_maps = Moments(), FailedMaps()
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
