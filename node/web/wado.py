"""WADO-RS: instances, their metadata and their frames."""

import json
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from pydicom import uid
from pydicom.filereader import read_file_meta_info
from sqlalchemy import select
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from dicom_io.errors import Refusal
from dicom_io.files import read_header
from dicom_io.transcoding import as_explicit, decoded_frames, stored_frames
from node.database import Database, reading
from node.holdings import IS_SHOWN, files_of
from node.records import Holding
from node.spool import Spool
from node.web.decoder import Decoder
from node.web.dicom_json import Earlier, as_json
from node.web.paths import DICOM, DICOM_JSON, OCTETS

CHUNK_BYTES = 2**20
EXPLICIT = uid.ExplicitVRLittleEndian
FRAME_TYPES = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "image/jpeg"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "image/jls"),
    **dict.fromkeys((uid.JPEG2000, uid.JPEG2000Lossless), "image/jp2"),
    uid.RLELossless: "image/dicom-rle",
}

Part = tuple[str, Iterable[bytes]]  # its transfer syntax and its content


class Wado:
    def __init__(self, database: Database, spool: Spool, decoder: Decoder) -> None:
        self._database = database
        self._spool = spool
        self._decoder = decoder

    def instances(self, request: Request) -> Response:
        syntaxes = _accepted(request, [DICOM])

        def part(path: Path) -> Part:
            stored = read_file_meta_info(path).TransferSyntaxUID
            if syntaxes & {"*", stored}:
                return stored, _chunks(path)
            _need_explicit(syntaxes, stored)
            return EXPLICIT, [self._decoder.run(as_explicit, path)]

        return _multipart(DICOM, map(part, self._files(request)))

    def metadata(self, request: Request) -> Response:
        paths = self._files(request)

        def text() -> Iterator[bytes]:
            earlier: Earlier = {}
            comma = b""
            yield b"["
            for path in paths:
                with suppress(Refusal):
                    yield comma + json.dumps(as_json(read_header(path), None, earlier)).encode()
                    comma = b","
            yield b"]"

        return StreamingResponse(_gathered(text()), media_type=DICOM_JSON)

    def frames(self, request: Request) -> Response:
        (path,), listed = self._files(request), request.path_params["frames"]
        if not re.fullmatch(r"[1-9]\d{0,8}(,[1-9]\d{0,8})*", listed, re.ASCII):
            raise HTTPException(400, "Frames are numbered from 1, with commas between.")
        indices, header = [int(number) - 1 for number in listed.split(",")], read_header(path)
        if "PixelData" not in header or max(indices) >= int(header.get("NumberOfFrames") or 1):
            raise HTTPException(404, "The instance has no such frame.")
        stored = header.file_meta.TransferSyntaxUID
        own_type = FRAME_TYPES.get(stored, OCTETS)
        syntaxes = _accepted(request, [OCTETS, own_type])
        if stored in FRAME_TYPES and syntaxes & {"*", stored}:
            return _multipart(own_type, ((stored, [f]) for f in stored_frames(header, indices)))
        _need_explicit(syntaxes, stored)
        if stored in (EXPLICIT, uid.ImplicitVRLittleEndian):
            frames = stored_frames(header, indices)
        else:
            frames = (self._decoder.run(decoded_frames, path, index) for index in indices)
        return _multipart(OCTETS, ((EXPLICIT, [frame]) for frame in frames))

    def _files(self, request: Request) -> list[Path]:
        uids = request.path_params
        shown = select(Holding).filter_by(study_instance_uid=uids["StudyInstanceUID"])
        if "SeriesInstanceUID" in uids:
            shown = shown.filter_by(series_instance_uid=uids["SeriesInstanceUID"])
        with reading(self._database) as session:
            holdings = session.scalars(shown.where(IS_SHOWN)).all()
        wanted = uids.get("SOPInstanceUID")
        paths = [path for holding in holdings for path in self._find(holding, wanted)]
        if not paths:
            raise HTTPException(404, "The node holds no such study, series or instance.")
        return paths

    def _find(self, holding: Holding, instance: str | None) -> list[Path]:
        if instance is None:
            return files_of(holding, self._spool)
        if holding.job_id is None:
            path = self._spool.path_of(holding.series_instance_uid, instance)
            return [path] if path.exists() else []
        results = files_of(holding, self._spool)
        return [p for p in results if read_file_meta_info(p).MediaStorageSOPInstanceUID == instance]


def _accepted(request: Request, part_types: list[str]) -> set[str]:
    """The transfer syntaxes that the caller takes. One that is unstated is explicit."""
    syntaxes = set()
    for entry in ",".join(request.headers.getlist("accept") or ["*/*"]).lower().split(","):
        media, *settings = (piece.strip() for piece in entry.replace('"', "").split(";"))
        values = {key: value for key, _, value in (each.partition("=") for each in settings)}
        part_type = values.get("type", "*/*")
        if media in ("*/*", "multipart/*", "multipart/related"):
            if part_type in ("*/*", DICOM, OCTETS) and part_type in (*part_types, "*/*"):
                syntaxes.add(values.get("transfer-syntax", EXPLICIT))
            elif part_type in (*part_types, "image/*"):
                syntaxes.add(values.get("transfer-syntax", "*"))
    if not syntaxes:
        raise HTTPException(406, f'Accept multipart/related; type="{part_types[0]}".')
    return syntaxes


def _need_explicit(syntaxes: set[str], stored: str) -> None:
    if not syntaxes & {"*", EXPLICIT}:
        raise HTTPException(406, f"It can be had in {stored} or {EXPLICIT}.")


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, CHUNK_BYTES), b"")


def _gathered(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Each piece of a response costs a hand-over between two threads."""
    waiting, size = [], 0
    for piece in pieces:
        waiting.append(piece)
        if (size := size + len(piece)) >= CHUNK_BYTES:
            yield b"".join(waiting)
            waiting, size = [], 0
    yield b"".join(waiting)


def _multipart(part_type: str, parts: Iterator[Part]) -> Response:
    """The first part is made at once, so that its failure can still be the answer."""
    boundary, parts = secrets.token_hex(), chain([next(parts)], parts)

    def body() -> Iterator[bytes]:
        for syntax, content in parts:
            head = f"--{boundary}\r\nContent-Type: {part_type}; transfer-syntax={syntax}\r\n\r\n"
            yield head.encode()
            yield from content
            yield b"\r\n"
        yield f"--{boundary}--\r\n".encode()

    media_type = f'multipart/related; type="{part_type}"; boundary={boundary}'
    return StreamingResponse(_gathered(body()), media_type=media_type)
