"""Records as text for a terminal. Nothing that a sender wrote can steer the terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

Entry = dict[str, Any]


def job_list(jobs: Sequence[Entry]) -> str:
    rows = [
        {key: job[key] for key in ("id", "created_at", "patient_id", "accession_number", "route")}
        | {"status": job["status"], "deliveries": _tally(job), "reason": job["reason"]}
        for job in jobs
    ]
    return table(rows) or "No job matches."


def job_details(job: Entry) -> str:
    return "\n".join(_details(job))


def table(rows: Sequence[Entry]) -> str:
    """The last column is left ragged, for sentences. UIDs are never cut or wrapped."""
    lines = [[key.replace("_", " ") for key in rows[0]]] if rows else []
    lines += [[_text(value) for value in row.values()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _details(job: Entry) -> Iterator[str]:
    for key, value in job.items():
        title = key.replace("_", " ").capitalize()
        if isinstance(value, list):
            yield from [f"\n{title}:", table(value)] if value else []
        elif isinstance(value, dict):
            yield f"{title:21}{', '.join(f'{name} {each}' for name, each in value.items()) or '-'}"
        else:
            yield f"{title:21}{_text(value)}"


def _tally(job: Entry) -> str:
    counts = Counter(delivery["status"] for delivery in job["deliveries"])
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def _text(value: object) -> str:
    text = "-" if value in (None, "") else str(value)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
