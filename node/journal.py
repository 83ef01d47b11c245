"""Which studies a `hilum run` has begun and finished, so that the next one can resume."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from node.spool import name_for
from pipelines.outcome import Status

FOLDER = ".studies"

Entry = dict[str, Any]  # of results.json
Entries = list[Entry]
Study = tuple[str, Mapping[str, list[Path]]]  # its UID, and the files of each series


class Journal:
    def __init__(self, out: Path, setting: str, given: Path) -> None:
        self._out, self._setting, self._given = out, setting, given

    def key_of(self, study: Study) -> str:
        own = (path for paths in study[1].values() for path in paths)
        # A zip is unpacked anew for each run.
        files = (
            (path.resolve(), path.stat())
            for path in (own if self._given.is_dir() else [self._given])
        )
        stamps = [(path, status.st_size, status.st_mtime_ns) for path, status in files]
        return hashlib.sha256(repr((self._setting, stamps)).encode()).hexdigest()

    def note(self, study: Study, key: str, entries: Entries | None) -> None:
        """With no entries, that it has been begun."""
        self._path_of(study).parent.mkdir(parents=True, exist_ok=True)
        self._path_of(study).write_text(json.dumps({"key": key, "entries": entries}))

    def was_begun(self, study: Study) -> bool:
        return self._record_of(study).get("entries", []) is None

    def finished(self, studies: Iterable[Study]) -> dict[str, Entries]:
        """Those with no failure, whose files, setting and results are what they were."""
        recalled = {study[0]: self._record_of(study).get("entries") for study in studies}
        return {uid: its for uid, its in recalled.items() if its and all(map(self._stands, its))}

    def _stands(self, entry: Mapping[str, Any]) -> bool:
        files = (self._out / file for file in entry.get("files", {}).values())
        return entry["status"] != Status.FAILED and all(path.is_file() for path in files)

    def _record_of(self, study: Study) -> dict[str, Any]:
        try:
            record = json.loads(self._path_of(study).read_bytes())
        except (OSError, ValueError):
            return {}
        return record if record["key"] == self.key_of(study) else {}

    def _path_of(self, study: Study) -> Path:
        return self._out / FOLDER / f"{name_for(study[0])}.json"
