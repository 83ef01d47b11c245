"""Which URL does what."""

from starlette.routing import BaseRoute, Route

from node.web.console import Console
from node.web.monitoring import Monitoring
from node.web.paths import ROOT
from node.web.qido import Qido
from node.web.stow import Stow
from node.web.wado import Wado

STUDY = "/studies/{StudyInstanceUID}"
SERIES = STUDY + "/series/{SeriesInstanceUID}"
INSTANCE = SERIES + "/instances/{SOPInstanceUID}"


def console_routes(console: Console, monitoring: Monitoring) -> list[BaseRoute]:
    return [
        Route("/", console.overview),
        Route("/study", console.study),
        Route("/peers", console.peers, methods=["GET", "POST"]),
        Route("/jobs/{job:int}/{name}.png", console.picture),
        Route("/jobs/{job:int}/{action}", console.act, methods=["POST"]),
        Route("/health", monitoring.health),
        Route("/metrics", monitoring.metrics),
    ]


def dicomweb_routes(qido: Qido, wado: Wado, stow: Stow) -> list[BaseRoute]:
    gets = {
        "/studies": qido.studies,
        **{f"{above}/series": qido.series for above in ("", STUDY)},
        **{f"{above}/instances": qido.instances for above in ("", STUDY, SERIES)},
        **dict.fromkeys((STUDY, SERIES, INSTANCE), wado.instances),
        **{f"{level}/metadata": wado.metadata for level in (STUDY, SERIES, INSTANCE)},
        INSTANCE + "/frames/{frames}": wado.frames,
    }
    return [
        *(Route(ROOT + path, endpoint) for path, endpoint in gets.items()),
        *(Route(ROOT + path, stow.store, methods=["POST"]) for path in ("/studies", STUDY)),
    ]
