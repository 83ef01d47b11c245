"""DICOMweb beside Orthanc's, through dicomweb-client."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import requests
from dicomweb_client import DICOMwebClient
from pydicom import dcmread

from benchmarks.peers import SETTLE_SECONDS, seconds_of
from node.web.paths import OCTETS
from tests.programs import Node, Orthanc, wait_for

FRAMES = 20


def transfers(
    folder: Path, pipeline: str, new_study: Callable[[], list[Path]], repeats: int
) -> dict[str, float]:
    folder.mkdir()
    seconds = defaultdict(list)
    with Orthanc.with_dicomweb(folder / "orthanc").running() as orthanc, requests.Session() as http:
        node, http.trust_env = Node(folder, orthanc.port, 1, [pipeline]).with_web(), False
        with node.running():
            http.headers.update(node.authorization)
            servers = [("Orthanc", orthanc.dicomweb), ("Hilum", node.dicomweb)]
            for turn in range(repeats):
                paths = new_study()
                for server, url in servers[:: -1 if turn % 2 else 1]:
                    time.sleep(SETTLE_SECONDS)
                    for name, step in _steps(DICOMwebClient(url, http), paths):
                        seconds[f"{name}, {server} (s)"].append(seconds_of(step))
                        if server == "Hilum":  # or its job would compete with what is timed next
                            stored = ["stored"] * 2 * (turn + 1)
                            wait_for(lambda want=stored: node.statuses("deliveries") == want)
    return {name: median(seconds[name]) for name in sorted(seconds)}


def _steps(client: DICOMwebClient, paths: list[Path]) -> Iterator[tuple[str, Callable[[], object]]]:
    images = list(map(dcmread, paths))
    series = images[0].StudyInstanceUID, images[0].SeriesInstanceUID

    def frames() -> None:
        for image in images[:FRAMES]:
            client.retrieve_instance_frames(*series, image.SOPInstanceUID, [1], (OCTETS,))

    yield "STOW-RS", lambda: client.store_instances(images)
    yield "WADO-RS series", lambda: client.retrieve_series(*series)
    yield "WADO-RS metadata", lambda: client.retrieve_series_metadata(*series)
    yield f"WADO-RS {FRAMES} frames", frames
