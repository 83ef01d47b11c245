"""STOW-RS in: each part goes to the disk as it comes, and then the way of a C-STORE."""

import asyncio
import errno
import logging
import mmap
from collections.abc import Callable
from contextlib import ExitStack, closing
from email.message import Message
from pathlib import Path
from typing import IO, Any

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from sqlalchemy.exc import OperationalError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from dicom_io.errors import Refusal
from node.config import Config
from node.instances import CANNOT_UNDERSTAND, OUT_OF_RESOURCES, Inspector, Instance
from node.intake import Intake
from node.spool import Spool
from node.web.paths import DICOM, DICOM_JSON, url_of

logger = logging.getLogger(__name__)

SENDER = "STOW-RS"  # in place of a calling AE title
MOST_PARTS = 50_000


class Stow:
    def __init__(
        self, config: Config, spool: Spool, intake: Intake, on_hang_up: Callable[[float], None]
    ) -> None:
        self._config, self._spool, self._intake = config, spool, intake
        self._on_hang_up = on_hang_up
        self._inspector = Inspector(config.route_of, config.node.max_object_bytes)
        self._open = 0

    async def store(self, request: Request) -> Response:
        boundary = _boundary_of(request)
        if self._open >= self._config.node.max_associations:
            raise HTTPException(503, "Too many are sending at once.", {"Retry-After": "5"})
        upload = Upload(request, self._config, self._spool, self._intake, self._inspector)
        self._open += 1
        try:
            await self._read(request, MultipartParser(boundary, upload.callbacks), upload)
        except (FormParserError, ClientDisconnect, TimeoutError):
            pass  # what came whole is kept, and the answer says that the rest was not
        finally:
            self._open -= 1
            upload.close()
            hang_up = self._intake.hang_up
            self._on_hang_up(await run_in_threadpool(hang_up, upload, broken=not upload.is_whole))
        return upload.answer()

    async def _read(self, request: Request, parser: MultipartParser, upload: "Upload") -> None:
        chunks, idle_seconds = request.stream(), self._config.node.idle_seconds
        while chunk := await asyncio.wait_for(anext(chunks), idle_seconds):
            self._intake.is_sending(upload)
            await run_in_threadpool(parser.write, chunk)


class Upload:
    """One request's parts."""

    def __init__(
        self, request: Request, config: Config, spool: Spool, intake: Intake, inspector: Inspector
    ) -> None:
        self._request, self._inspector = request, inspector
        self._spool, self._intake = spool, intake
        self._most_bytes = config.node.max_object_bytes
        self._part = ExitStack()
        self._file: IO[bytes] | None = None
        self._problem: Exception | None = None
        self._stored: list[dict[str, Any]] = []
        self._failed: list[dict[str, Any]] = []
        self.is_whole = False
        self.callbacks: Any = {
            "on_part_begin": self._begin,
            "on_part_data": self._write,
            "on_part_end": self._end,
            "on_end": lambda: setattr(self, "is_whole", True),
        }

    def close(self) -> None:
        self._part.close()

    def answer(self) -> Response:
        if not (self.is_whole or self._stored):
            raise HTTPException(400, "The body is not whole, or not multipart.")
        failed = self._failed if self.is_whole else [*self._failed, _failure(CANNOT_UNDERSTAND)]
        lists = {
            "00081198": [item for item in failed if "00081155" in item],
            "00081199": self._stored,
            "0008119A": [item for item in failed if "00081155" not in item],
        }
        busy = any(item["00081197"]["Value"] == [OUT_OF_RESOURCES] for item in failed)
        status = (202 if failed else 200) if self._stored else 503 if busy else 409
        body = {tag: {"vr": "SQ", "Value": items} for tag, items in lists.items() if items}
        return JSONResponse(body, status if body else 400, media_type=DICOM_JSON)

    def _begin(self) -> None:
        if len(self._stored) + len(self._failed) >= MOST_PARTS:
            raise FormParserError
        self._file = self._problem = None
        try:
            self._file = self._part.enter_context(self._spool.staging())
        except OSError as error:
            self._problem = error

    def _write(self, data: bytes, start: int, end: int) -> None:
        """After a problem, the start of the file is still there to say which object it was."""
        if self._file and not self._problem:
            try:
                self._file.write(memoryview(data)[start:end])
                if self._file.tell() > self._most_bytes:
                    self._problem = Refusal("It is over node.max_object_mb.")
                elif self._file.tell() > 2**20 and self._spool.is_below_floor():
                    self._problem = OSError(errno.ENOSPC, "The disk is nearly full")
            except OSError as error:
                self._problem = error

    def _end(self) -> None:
        instance = None
        try:
            with self._part:
                instance = self._look_over() if self._file else None
                if self._problem:
                    raise self._problem
                assert instance
                if self._request.path_params.get("StudyInstanceUID") not in (
                    None,
                    instance.study_uid,
                ):
                    raise Refusal("It is not of the study that the URL names.")
                self._intake.accept(instance, self)
        except Refusal as reason:
            logger.warning("Refused an object from %r. %s", SENDER, reason)
            busy = isinstance(self._problem, OSError)
            self._failed.append(_failure(OUT_OF_RESOURCES if busy else CANNOT_UNDERSTAND, instance))
        except (OSError, OperationalError):
            if instance:
                self._intake.turn_away(instance, self)
            self._failed.append(_failure(OUT_OF_RESOURCES, instance))
        else:
            uids = instance.study_uid, instance.series_uid, instance.instance_uid
            url = {"00081190": {"vr": "UR", "Value": [url_of(self._request, *uids)]}}
            self._stored.append(_naming(instance) | ({} if instance.unwanted else url))

    def _look_over(self) -> Instance:
        assert self._file
        self._file.flush()
        if not self._file.tell():
            raise Refusal("It is empty.")
        address = self._request.client.host if self._request.client else ""
        with closing(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)) as content:
            return self._inspector.look_over(content, Path(self._file.name), SENDER, address)


def _boundary_of(request: Request) -> str:
    header = Message()
    header["Content-Type"] = request.headers.get("content-type", "")
    kinds = header.get_content_type(), str(header.get_param("type", DICOM)).lower()
    if kinds != ("multipart/related", DICOM) or not (boundary := header.get_boundary()):
        raise HTTPException(415, f'Send multipart/related; type="{DICOM}", with a boundary.')
    return boundary


def _naming(instance: Instance) -> dict[str, Any]:
    return {
        "00081150": {"vr": "UI", "Value": [instance.class_uid]},
        "00081155": {"vr": "UI", "Value": [instance.instance_uid]},
    }


def _failure(reason: int, instance: Instance | None = None) -> dict[str, Any]:
    return (_naming(instance) if instance else {}) | {"00081197": {"vr": "US", "Value": [reason]}}
