"""What the server answers."""

import asyncio
import threading
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from rollscope.report.markup import live_markup, plotly_script
from rollscope.report.media import MIME_TYPES, file_in_run
from rollscope.watch.guard import RequestFilter
from rollscope.watch.live_page import LivePage
from rollscope.watch.replays import ReplayRequest, Replays

# How many pages about a single run of a folder are kept up to date. The one that was seen longest ago makes room.
_MAX_RUN_PAGES = 4
_NOT_STORED = {"Cache-Control": "no-store"}
_CHECK_BROWSER_EVERY_S = 0.2


def make_app(folders: Sequence[Path], token: str, replay_timeout_s: float) -> ASGIApp:
    """Return the web app about the runs in some folders. Every path of it starts with the token."""
    site = _Site(folders, replay_timeout_s)
    routes = [
        Route("/", site.page),
        Route("/plotly.js", site.chart_code),
        Route("/data", site.data),
        Route("/media/{run}/{file:path}", site.media),
        Route("/replay", site.replay, methods=["POST"]),
    ]
    return RequestFilter(Starlette(routes=[Mount(f"/{token}", routes=routes)]), token)


class _Site:
    def __init__(self, folders: Sequence[Path], replay_timeout_s: float) -> None:
        self._all_runs = LivePage(folders)
        self._run_pages: dict[str, LivePage] = {}
        self._run_pages_lock = threading.Lock()
        self._replays = Replays(replay_timeout_s)

    def page(self, request: Request) -> Response:
        return HTMLResponse(live_markup(), headers=_NOT_STORED)

    def chart_code(self, request: Request) -> Response:
        return Response(
            plotly_script(), media_type="text/javascript", headers={"Cache-Control": "private, max-age=86400"}
        )

    def data(self, request: Request) -> Response:
        key = request.query_params.get("run")
        page = self._page_of_run(key) if key else self._all_runs
        news = page.news(request.query_params.get("since", ""))
        return Response(news, media_type="application/json", headers=_NOT_STORED)

    def _page_of_run(self, key: str) -> LivePage:
        with self._run_pages_lock:
            page = self._run_pages.pop(key, None) or LivePage([self._folder_of(key)])
            self._run_pages[key] = page
            if len(self._run_pages) > _MAX_RUN_PAGES:
                del self._run_pages[next(iter(self._run_pages))]
            return page

    def _folder_of(self, key: str) -> Path:
        folder = self._all_runs.folder_of(key)
        if folder is None:
            raise HTTPException(404, "This run has been deleted or moved.")
        return folder

    def media(self, request: Request) -> Response:
        path = file_in_run(self._folder_of(request.path_params["run"]), request.path_params["file"])
        if path is None:
            raise HTTPException(404, "The run has no such video or image.")
        return FileResponse(path, media_type=MIME_TYPES[path.suffix])

    async def replay(self, request: Request) -> Response:
        try:
            asked = ReplayRequest.model_validate_json(await request.body())
        except ValidationError as error:
            raise HTTPException(400, str(error)) from None
        run = await run_in_threadpool(self._folder_of, asked.run)
        is_unwanted = threading.Event()
        answer = asyncio.ensure_future(run_in_threadpool(self._replays.answer, run, asked, is_unwanted))
        try:
            while not answer.done() and not await request.is_disconnected():
                await asyncio.wait([answer], timeout=_CHECK_BROWSER_EVERY_S)
        finally:
            # The user has closed the inspector or asked for something else, or the server is ending.
            is_unwanted.set()
        return Response(await answer, media_type="application/json", headers=_NOT_STORED)
