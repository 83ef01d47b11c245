"""The full fault run. A short one is among the tests."""

from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from tests.faults import FaultRun, assert_one_result_each


def main(seed: int = 1, series: int = 200, kills: int = 50) -> None:
    with TemporaryDirectory() as scratch:
        run = FaultRun(Path(scratch), seed, series, kills)
        held = run.run()
    for fault, count in run.faults.items():
        typer.echo(f"{fault:<30}{count:5}")
    assert_one_result_each(run, held)
    typer.echo(f"Each of the {series} synthetic series has exactly one SEG and one SR.")


if __name__ == "__main__":
    typer.run(main)
