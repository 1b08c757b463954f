"""The console: pages for people, served beside the API."""

from fastapi import APIRouter, FastAPI

router = APIRouter(include_in_schema=False)


def install(app: FastAPI) -> None:
    """Give the app what the pages need besides their routes."""
