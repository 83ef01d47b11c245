"""The data folder: received files, results and the database."""

import fcntl
import filecmp
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from dicom_io.errors import HilumError

NEAR_FLOOR = 1.5
RESULT_BYTES = 2**28

Content = bytes | bytearray | Path  # a whole DICOM file, or one from `Spool.staging`


def name_for(uid: str) -> str:
    """A sender's text never becomes a path."""
    return hashlib.sha256(uid.encode()).hexdigest()[:32]


def sync(path: Path) -> None:
    """Flush a file's content, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Spool:
    def __init__(self, root: Path, floor_bytes: float = 0) -> None:
        self.root = root
        self._floor_bytes = floor_bytes
        self.database = root / "hilum.sqlite"
        self._received = root / "received"
        self._results = root / "results"
        self._partial = root / "partial"

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Make the folders, and keep any other node out of them."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.root / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise HilumError(f"Another node is using {self.root}.") from error
            with suppress(PermissionError):  # a volume of another user's; what is in it is private
                self.root.chmod(0o700)
            shutil.rmtree(self._partial, ignore_errors=True)
            for folder in (self._received, self._results, self._partial):
                folder.mkdir(mode=0o700, exist_ok=True)
            self.database.touch(mode=0o600)
            sync(self.root)
            sync(self.root.parent)
            yield

    def is_claimed(self) -> bool:
        """Whether a node is running on it."""
        try:
            with (self.root / "lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def is_below_floor(self) -> bool:
        """No more images are taken. The room that is left is for results and records."""
        return self.free_bytes() < self._floor_bytes

    def is_near_floor(self) -> bool:
        return self.free_bytes() < NEAR_FLOOR * self._floor_bytes

    def is_full(self) -> bool:
        """Too full to be sure that a result can be written."""
        return self.free_bytes() < min(RESULT_BYTES, self._floor_bytes / 2)

    def holds(self, path: Path, content: Content) -> bool:
        if isinstance(content, Path):
            same = filecmp.cmp(path, content, shallow=False)
        else:
            same = path.stat().st_size == len(content) and path.read_bytes() == content
        if not same:
            return False
        sync(path.parent)  # a crash may have come between its renaming and the sync of that
        return True

    def make_room(self, series_uid: str) -> None:
        self.folder_of(series_uid).mkdir(exist_ok=True)
        sync(self._received)

    @contextmanager
    def staging(self) -> Iterator[IO[bytes]]:
        """A new file, that is gone afterwards unless `store` has taken it."""
        path = self._partial / secrets.token_hex()
        try:
            with open(path, "x+b", opener=partial(os.open, mode=0o600)) as file:
                yield file
        finally:
            path.unlink(missing_ok=True)

    def store(self, path: Path, content: Content) -> None:
        """On return, the file is on the disk, whole. It is never there in part."""
        if isinstance(content, Path):
            sync(content)
            content.replace(path)
        else:
            with self.staging() as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
                Path(file.name).replace(path)
        sync(path.parent)

    def sync_results(self, job_id: int, paths: Iterable[Path]) -> None:
        for path in (*paths, self.results_of(job_id), self._results):
            sync(path)

    def remove(self, series_uid: str, job_ids: Iterable[int]) -> None:
        for folder in (self.folder_of(series_uid), *map(self.results_of, job_ids)):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)

    def files_of(self, series_uid: str) -> list[Path]:
        return sorted(self.folder_of(series_uid).glob("*.dcm"))

    def results_of(self, job_id: int) -> Path:
        return self._results / str(job_id)

    def folder_of(self, series_uid: str) -> Path:
        return self._received / name_for(series_uid)

    def path_of(self, series_uid: str, instance_uid: str) -> Path:
        return self.folder_of(series_uid) / f"{name_for(instance_uid)}.dcm"

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free
