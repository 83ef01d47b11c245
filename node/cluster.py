"""The analysis of a volume, on the workers of a Dask cluster.

Files are read and results are built where the DICOM is. A worker gets voxels, geometry and the
technique, and keeps nothing. Dask holds no record of work: a task that is lost is sent again.
"""

import logging
import os
import zlib
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dicom_io.acquisition import Acquisition
from dicom_io.errors import HilumError, Refusal
from dicom_io.findings import Findings
from dicom_io.volume import Volume
from node.config import ClusterSettings
from node.config_values import is_private_link
from pipelines.catalogue import bundled_model, load_choice, pipeline_names, release
from pipelines.manifest import Manifest
from pipelines.processor import Processor

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger(__name__)

MODELS_VARIABLE = "HILUM_MODELS"
CONNECT_SECONDS, POLL_SECONDS, LOAD_SECONDS = 10, 2, 90
SILENT = "it does not answer"
TRIES = 3
_LOADING = Lock()


class Edition(NamedTuple):
    """All that decides what a pipeline finds in a volume."""

    release: str
    weights_sha256: str
    manifest: str

    @staticmethod
    def of(processor: Processor) -> "Edition":
        model = processor.model
        return Edition(release(), model.weights_sha256, repr(model.manifest))


class Cluster:
    def __init__(self, settings: ClusterSettings) -> None:
        try:
            import distributed
        except ImportError as error:
            raise HilumError(
                "A cluster needs Dask. Install Hilum with its cluster extra."
            ) from error
        self._dask, self._settings = distributed, settings
        self._client: Client | None = None
        self._fit: dict[tuple[str, Edition], bool] = {}

    def workers_for(self, processor: Processor) -> list[str]:
        """Those with this very model and release. Raises `HilumError` if there is none."""
        edition, name = Edition.of(processor), processor.algorithm.name
        try:
            workers = list(self._connected().nthreads())
        except OSError as error:
            self._client = None
            raise HilumError(
                f"The Dask scheduler {self._settings.scheduler} does not answer."
            ) from error
        new = [worker for worker in workers if (worker, edition) not in self._fit]
        with ThreadPoolExecutor(max(len(new), 1)) as pool:
            for worker, objection in zip(
                new, pool.map(partial(self._ask, edition), new), strict=True
            ):
                if objection:
                    logger.warning(
                        "The Dask worker %s is refused for %s: %s.", worker, name, objection
                    )
                if objection != SILENT:
                    self._fit[worker, edition] = not objection
        if fit := [worker for worker in workers if self._fit.get((worker, edition))]:
            return fit
        raise HilumError(
            f"None of the {len(workers)} Dask workers has Hilum {edition.release} with the model "
            f"{processor.algorithm}. Install it, and name a site's own model "
            f"folders in {MODELS_VARIABLE}."
        )

    def analyse(self, processor: Processor, volume: Volume, acquisition: Acquisition) -> Findings:
        """While the cluster cannot do it, this machine does."""
        technique = replace(acquisition, description=load_choice(processor.name).gist(acquisition))
        trouble = f"It lost the task {TRIES} times."
        for _ in range(TRIES):
            try:
                workers = self.workers_for(processor)
            except HilumError as error:
                trouble = str(error)
                break
            with suppress(OSError, CancelledError, self._dask.KilledWorker):
                findings, packed = self._on_one_of(
                    workers, Edition.of(processor), volume, technique
                )
                voxels = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(volume.grid.shape)
                return replace(findings, labels=Volume(voxels.copy(), volume.affine))
        logger.warning("This series is analysed here, and not on the cluster. %s", trouble)
        return processor.analyse_here(volume, acquisition)

    def _ask(self, edition: Edition, worker: str) -> str | None:
        """What is wrong with the worker."""
        if not is_private_link(worker):
            return "it is off loopback, and has no TLS"
        try:
            answers = self._connected().run(
                _has, edition, workers=[worker], on_error="return", callback_timeout=LOAD_SECONDS
            )
        except OSError:
            return SILENT
        if isinstance(answers[worker], OSError):
            return SILENT
        return (
            None if answers[worker] is True else "it has another version of the model or of Hilum"
        )

    def _on_one_of(self, workers: list[str], *arguments: object) -> tuple[Findings, bytes]:
        client = self._connected()
        future = client.submit(_analyse, *arguments, workers=workers, pure=False)
        try:
            while client.status == "running" and set(workers) & set(client.nthreads()):
                with suppress(TimeoutError):
                    answer = future.result(POLL_SECONDS)
                    if isinstance(answer, Refusal):
                        raise answer
                    return answer
            raise CancelledError
        finally:
            future.release()

    def _connected(self) -> "Client":
        if not self._client or self._client.status != "running":
            settings, security = self._settings, None
            if settings.certificate:
                security = self._dask.Security(
                    require_encryption=True,
                    tls_ca_file=str(settings.trusted),
                    tls_client_cert=str(settings.certificate),
                    tls_client_key=str(settings.private_key),
                )
            self._client = self._dask.Client(
                settings.scheduler, timeout=CONNECT_SECONDS, security=security, set_as_default=False
            )
        return self._client


def _has(edition: Edition) -> bool:
    with _LOADING:
        return edition in _processors()


def _analyse(
    edition: Edition, volume: Volume, acquisition: Acquisition
) -> tuple[Findings, bytes] | Refusal:
    """On a worker. The labels, which are mostly 0, go back compressed."""
    if not _has(edition):
        raise CancelledError
    try:
        findings = _processors()[edition].analyse_here(volume, acquisition)
    except Refusal as refusal:
        return refusal
    packed = zlib.compress(np.ascontiguousarray(findings.labels.voxels).data, 1)
    return replace(findings, labels=findings.labels.crop(np.s_[:0, :0, :0])), packed


@cache
def _processors() -> dict[Edition, Processor]:
    own = [Path(each) for each in os.environ.get(MODELS_VARIABLE, "").split(os.pathsep) if each]
    folders = [*map(bundled_model, pipeline_names()), *own]
    processors = (Processor(Manifest.read(folder).pipeline, folder) for folder in folders)
    return {Edition.of(processor): processor for processor in processors}
