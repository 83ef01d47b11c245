"""`hilum evaluate liver`: one model, or two, on labelled scans."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pipelines.manifest import Manifest
from pipelines.processor import Processor
from training import metrics
from training.cases import Case, Labelled, checked
from training.datasets import list_cases
from training.liver import sections
from training.liver.labels import LIVER, check_scan
from training.liver.resections import operated, resections
from training.liver.scoring import Score, score
from training.liver.surgery import OPERATIONS
from training.reporting import Section, write_report
from training.trained_on import guard_for


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    names: list[str]  # of the model, and of any that it is compared with
    scores: list[list[Score]]  # for each of those
    operated: dict[str, list[Score]]  # of the first, by simulated operation

    def sections(self) -> list[Section]:
        ours, *others = self.scores
        tables = (sections.cases, sections.summary, sections.volumes, sections.confusion)
        return [
            *(table(ours) for table in tables),
            *([resections(self.operated)] if self.operated else []),
            *(sections.comparison(ours, theirs, self.names[1]) for theirs in others),
        ]

    def write(self, out: Path, tables: Sequence[Section]) -> None:
        rows = [
            sections.case_row(name, each)
            for name, scores in zip(self.names, self.scores, strict=True)
            for each in scores
        ]
        worst = sections.worst_cases(self.scores[0])
        write_report(out, f"Evaluation of {self.names[0]}", [*tables, *worst], rows)


def evaluate(
    data: Path,
    split: str,
    models: Sequence[Path | None],
    device: str,
    draw: bool = False,
    operate: bool = False,
) -> Evaluation:
    cases = list_cases(data, split, LIVER)
    processors = [Processor("liver", model, device) for model in models]
    evaluation = Evaluation(
        names=[str(each.algorithm) for each in processors],
        scores=[[] for _ in processors],
        operated={operation: [] for operation in OPERATIONS if operate},
    )
    guard = guard_for("liver", models if split == "val" else [])

    def check(case: Case, scan: Labelled) -> None:
        check_scan(case, scan)
        guard(scan.image)

    for case, scan in checked(cases, check, "Evaluating"):
        for scores, processor in zip(evaluation.scores, processors, strict=True):
            scores.append(score(case, scan, processor, draw and processor is processors[0]))
        for number, (operation, scores) in enumerate(evaluation.operated.items()):
            after = operated(scan, operation, seed=len(scores) * len(OPERATIONS) + number)
            scores.append(score(case, after, processors[0]))
    return evaluation


def record_errors(scores: Sequence[Score], model: Path) -> None:
    errors = {
        name: {
            "mean_points": round(metrics.mean(abs(points)), 1),
            "worst_points": round(float(abs(points).max()), 1),
            "scans": len(points),
        }
        for name, points in sections.share_errors(scores).items()
        if len(points)
    }
    replace(Manifest.read(model), errors=errors).write(model)
