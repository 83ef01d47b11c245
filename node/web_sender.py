"""STOW-RS to one peer."""

import base64
import json
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

from pydicom.uid import UID

from dicom_io.errors import HilumError
from node.config import Peer
from node.connections import shut
from node.secrets import read_secret
from node.sender import (
    ALREADY_STORED,
    ANSWER_SECONDS,
    CONNECT_SECONDS,
    Problem,
    Trouble,
    problem_with,
    unreadable,
)
from node.tls import client_context

LONGEST_ANSWER_BYTES = 2**20
# About the object itself. Any other refusal, of a token say, is about us, and can be put right.
PERMANENT = (400, 409, 413, 415, 422)


class WebSender:
    """It follows no redirect and uses no proxy, so results and credentials go nowhere else."""

    def __init__(self, name: str, peer: Peer) -> None:
        self.peer, self._url = peer, urlsplit(peer.url or "")
        self._connection: HTTPConnection | None = None
        self._tls = client_context(peer.trusted, f"peers.{name}.trusted")
        self._key = f"peers.{name}"
        self._credentials()

    def send(
        self, paths: Sequence[Path], claim: Callable[[Path], bool] = lambda _: True
    ) -> Iterator[tuple[Path, Problem | None]]:
        """A request for each file, so that each has an answer of its own."""
        for index, path in enumerate(paths):
            with closing(self._connect()) as connection:
                try:
                    connection.connect()
                    connection.sock.settimeout(ANSWER_SECONDS)
                except OSError as error:
                    away = Problem(Trouble.AWAY, f"{self._url.netloc}: {error.strerror or error}.")
                    yield from ((rest, away) for rest in paths[index:])
                    return
                if claim(path):
                    yield path, (problem := self._store(connection, path))
                    if problem and problem.trouble in (Trouble.AWAY, Trouble.UNANSWERED):
                        return

    def interrupt(self) -> None:
        """From another thread: make `send` give up now."""
        if self._connection and self._connection.sock:
            shut(self._connection.sock)

    def probe(self, sop_classes: set[UID]) -> None:
        """A search that matches nothing. A server that only stores may not know the path."""
        path = self._url.path.rstrip("/") + "/studies?StudyInstanceUID=2.25.0"
        with closing(self._connect()) as connection:
            try:
                connection.request("GET", path, None, self._credentials() | {"Accept": "*/*"})
                status = connection.getresponse().status
            except (OSError, HTTPException) as error:
                raise HilumError(f"{self._url.netloc}: {error}.") from error
        if status not in (200, 204, 405, 501):
            raise HilumError(
                f"It answers a search with HTTP {status}. Check its url and credentials."
            )

    def _connect(self) -> HTTPConnection:
        host = self._url.netloc
        if self._url.scheme == "https":
            self._connection = HTTPSConnection(host, timeout=CONNECT_SECONDS, context=self._tls)
        else:
            self._connection = HTTPConnection(host, timeout=CONNECT_SECONDS)
        return self._connection

    def _credentials(self) -> dict[str, str]:
        """Read for each request, so that a token can be renewed while the node runs."""
        peer = self.peer
        if peer.token_file:
            token = read_secret(peer.token_file, f"{self._key}.token_file")
            return {"Authorization": f"Bearer {token.encode().decode('latin-1')}"}
        if peer.password_file:
            password = read_secret(peer.password_file, f"{self._key}.password_file")
            pair = f"{peer.username}:{password}"
            return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
        return {}

    def _store(self, connection: HTTPConnection, path: Path) -> Problem | None:
        try:
            content, credentials = path.read_bytes(), self._credentials()
        except OSError as error:
            return unreadable(path, error)
        except HilumError as error:
            return Problem(Trouble.AWAY, str(error))
        boundary = secrets.token_hex()
        head = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        body = [head, content, f"\r\n--{boundary}--\r\n".encode()]
        headers = credentials | {
            "Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}',
            "Content-Length": str(sum(map(len, body))),
            "Accept": "application/dicom+json",
        }
        try:
            # A server that refuses may answer, and close, before it has read the body.
            with suppress(ConnectionError):
                connection.request("POST", self._url.path.rstrip("/") + "/studies", body, headers)
            return _problem_in(connection.getresponse())
        except (OSError, HTTPException):
            return Problem(Trouble.UNANSWERED, f"No answer from {self._url.netloc}.")


def _problem_in(answer: HTTPResponse) -> Problem | None:
    content = answer.read(LONGEST_ANSWER_BYTES)
    said = f"The peer answered HTTP {answer.status}"
    stored, failure = _receipts(content)
    if failure is not None:
        # Whatever the code, an object in this list was not stored, unless it was there before.
        unexplained = None if failure == ALREADY_STORED else Problem(Trouble.DOUBTFUL, f"{said}.")
        return problem_with(failure, f"{said}, with failure reason") or unexplained
    if answer.status in (200, 201, 202) and stored:
        return None
    if answer.status in (200, 204) and content.strip() in (b"", b"{}"):
        return None
    if answer.status in PERMANENT:
        return Problem(Trouble.PERMANENT, f"{said}.")
    if answer.status in (500, 502, 504):
        return Problem(Trouble.UNANSWERED, f"{said}.")
    # A login page comes with 200.
    return Problem(Trouble.AWAY, f"{said}, and no receipt. Check its url and credentials.")


def _receipts(content: bytes) -> tuple[bool, int | None]:
    """Whether the one object is listed as stored, and the reason if it is listed as failed."""
    with suppress(ValueError, AttributeError, TypeError, LookupError, RecursionError):
        lists = {tag.upper(): its.get("Value") or [] for tag, its in json.loads(content).items()}
        failed = [*lists.get("00081198", []), *lists.get("0008119A", [])]
        reasons = [int(item.get("00081197", {}).get("Value", [0x0110])[0]) for item in failed]
        return bool(lists.get("00081199")), next(iter(reasons), None)
    # Some servers answer in XML whatever is asked for.
    with suppress(ElementTree.ParseError, ValueError):
        root = ElementTree.fromstring(content)
        reason = root.findtext(".//*[@tag='00081197']/*")
        return root.find("*[@tag='00081199']/*") is not None, int(reason) if reason else None
    return False, None
