"""A stand-in PACS on loopback, which stores whatever it is sent."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.events import Event

from node.spool import name_for

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


@contextmanager
def stand_in_pacs(folder: Path, port: int) -> Iterator[list[Path]]:
    """Yields the list of stored files, which grows as they come."""
    stored: list[Path] = []

    def store(event: Event) -> int:
        name = f"{event.dataset.Modality}-{name_for(event.dataset.SOPInstanceUID)[:8]}.dcm"
        path = folder / Path(name).name.lower()
        path.write_bytes(event.encoded_dataset())
        stored.append(path)
        return 0x0000

    folder.mkdir(parents=True, exist_ok=True)
    ae = AE("PACS")
    ae.supported_contexts = AllStoragePresentationContexts
    ae.start_server((LOOPBACK, port), block=False, evt_handlers=[(evt.EVT_C_STORE, store)])
    try:
        yield stored
    finally:
        ae.shutdown()
