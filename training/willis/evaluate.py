"""`hilum evaluate willis`: one model, or two, on scans with known bifurcations."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dicom_io.volume import Volume
from pipelines.processor import Processor
from pipelines.progress import show_progress
from pipelines.willis.network import RingNetworks
from pipelines.willis.paper.network import PaperNetworks
from training.datasets import list_cases
from training.reporting import Section, write_report
from training.trained_on import guard_for
from training.willis import sections
from training.willis.graphs import labeller_scores
from training.willis.paper.scoring import PaperScores
from training.willis.results import Result, result_of, scores_of
from training.willis.scans import (
    KnownScan,
    as_in_training,
    as_plain_tubes,
    real_scans,
    rendered_scans,
)
from training.willis.site import RING, is_public, known_scans
from training.willis.sources import named_people, read_references, read_traced

RENDERERS = {
    "Synthetic, by the training renderer": as_in_training,
    "Synthetic, by the plain renderer": as_plain_tubes,
}


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    names: list[str]  # of the model, and of any that it is compared with
    tables: list[Section] = field(default_factory=list)
    worst: list[Section] = field(default_factory=list)
    rows: list[dict[str, object]] = field(default_factory=list)

    def write(self, out: Path) -> None:
        write_report(out, f"Evaluation of {self.names[0]}", [*self.tables, *self.worst], self.rows)

    def add(
        self, title: str, results: Sequence[Sequence[Result]], paper: PaperScores | None
    ) -> None:
        ours, *others = results
        curves = {
            name: scores_of(its)
            for name, its in zip(("this model", "the other"), results, strict=False)
        }
        self.tables.extend(
            [
                sections.bifurcations(title, ours),
                sections.confidence(title, ours),
                sections.recognition(
                    title, curves | (paper.guesses if paper and paper.patches else {})
                ),
                *sections.masks(title, ours),
                *(paper.sections(title) if paper else ()),
                *(sections.comparison(title, ours, theirs, self.names[1]) for theirs in others),
            ]
        )
        self.worst.extend(sections.worst_cases(title, ours))
        for name, its in zip(self.names, results, strict=True):
            self.rows.extend(sections.case_row(name, title, result) for result in its)


def evaluate(
    data: Path,
    real: Path | None,
    renderings: int,
    models: Sequence[Path | None],
    device: str,
    draw: bool = False,
) -> Evaluation:
    groups = list(_groups(data, real, renderings, guard_for("willis", models)))
    processors = [Processor("willis", model, device) for model in models]
    first = processors[0].model
    evaluation = Evaluation(names=[str(p.algorithm) for p in processors])
    for title, count, scans in groups:
        results: list[list[Result]] = [[] for _ in processors]
        paper = PaperScores(first) if isinstance(first.network, PaperNetworks) else None  # type: ignore[arg-type]
        with show_progress(title, count) as report:
            for done, scan in enumerate(scans, start=1):
                for its, processor in zip(results, processors, strict=True):
                    its.append(result_of(scan, processor, draw and processor is processors[0]))
                if paper:
                    paper.add(scan)
                report(done, scan.name)
        evaluation.add(title, results, paper)
    if is_public(data) and isinstance(first.network, RingNetworks):
        graphs = read_traced(data, "test")
        figures = (f"{share:.1%}" for share in labeller_scores(first.network.labeller, graphs))
        rows = [("nodes right", "graphs with every node of the ring right"), tuple(figures)]
        evaluation.tables.append(
            Section(title=f"The labeller, on {len(graphs)} test graphs", rows=rows)
        )
    return evaluation


def _groups(
    data: Path, real: Path | None, renderings: int, guard: Callable[[Volume], None]
) -> Iterator[tuple[str, int, Iterable[KnownScan]]]:
    """Each one's title, size and scans."""
    if is_public(data):
        count = len(named_people(data, "test")) * renderings
        for title, renderer in RENDERERS.items():
            yield title, count, rendered_scans(data, "test", renderings, renderer)
    else:
        cases = list_cases(data, "val", RING)
        title = "The val cases, on which a model trained here calibrates its confidence"
        yield title, len(cases), (scan for _, scan in known_scans(data, cases, guard))
    if real:
        yield "Real scans", len(read_references(real)), real_scans(real)
