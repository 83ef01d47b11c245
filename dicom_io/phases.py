"""Slices of one geometry, parted wherever the scanner went over the same ground again."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dicom_io.errors import Refusal
from dicom_io.frames import Frame
from dicom_io.pixels import stored_values
from dicom_io.stack import SAME_POSITION_MM, numbers

# These may change within one stack, so they part slices only where the parts overlap.
KINDS = (
    ("FrameType", "ImageType"),
    ("RescaleType",),
    ("EffectiveEchoTime", "EchoTime"),
    ("EchoNumbers",),
    ("TemporalPositionIndex", "TemporalPositionIdentifier"),
    ("StackID",),
)
PAUSE_SECONDS = 5
FEWEST_IN_A_PASS = 4
# Acquisitions that share no more slices than this are one pass, carried on.
SEAM_SLICES = 2
AMBIGUOUS = (
    "Different slices lie at one position, and nothing tells which belong together. "
    "Send each phase as a series of its own."
)


class Slice(NamedTuple):
    frame: Frame
    place: int  # its rank along the normal, the same for slices at one position


def by_phase(frames: Sequence[Frame]) -> Iterator[list[Frame]]:
    """Slices at one position are never put in one stack, nor are passes that interleave."""
    kinds = [_placed(frames)]
    for keywords in KINDS:
        kinds = [part for kind in kinds for part in _by_kind(kind, keywords)]
    for kind in kinds:
        for one_pass in _by_acquisition(kind):
            for stack in _by_turn(one_pass):
                yield [each.frame for each in stack]


def _placed(frames: Sequence[Frame]) -> list[Slice]:
    cosines = numbers(frames[:1], "ImageOrientationPatient", 6)[0]
    heights_mm = numbers(frames, "ImagePositionPatient", 3) @ np.cross(cosines[:3], cosines[3:])
    order = np.argsort(heights_mm)
    places = np.cumsum(np.diff(heights_mm[order], prepend=-np.inf) >= SAME_POSITION_MM)
    return [Slice(frames[index], int(place)) for index, place in zip(order, places, strict=True)]


def _grouped(slices: list[Slice], keys: Sequence[Hashable]) -> list[list[Slice]]:
    groups = defaultdict(list)
    for each, key in zip(slices, keys, strict=True):
        groups[key].append(each)
    return list(groups.values())


def _repeats(slices: list[Slice]) -> int:
    return len(slices) - len({each.place for each in slices})


def _overlap(parts: list[list[Slice]]) -> bool:
    """Each part is in order of place, and so are their first slices."""
    whole = [each for part in parts for each in part]
    passes = [part for part in parts if len(part) >= FEWEST_IN_A_PASS]
    interleave = any(second[0].place < first[-1].place for first, second in pairwise(passes))
    return interleave or sum(map(_repeats, parts)) < _repeats(whole)


def _by_kind(slices: list[Slice], keywords: tuple[str, ...]) -> list[list[Slice]]:
    parts = _grouped(slices, [each.frame.text(*keywords) for each in slices])
    return parts if _overlap(parts) else [slices]


def _by_acquisition(slices: list[Slice]) -> list[list[Slice]]:
    """Some scanners number each rotation, so acquisitions that carry on are joined again."""
    seconds = np.array([_seconds(each.frame) for each in slices])
    moments = np.unique(seconds)
    starts = moments[np.diff(moments, prepend=-np.inf) > PAUSE_SECONDS]
    bursts = np.searchsorted(starts, seconds, side="right")
    counts = [each.frame.number("FrameAcquisitionNumber", "AcquisitionNumber") for each in slices]
    parts = _grouped(slices, list(zip(bursts.tolist(), counts, strict=True)))
    if not _overlap(parts):
        return [slices]
    passes: list[list[list[Slice]]] = []
    for part in sorted(parts, key=lambda part: min(_when(each) for each in part)):
        if passes and (rest := _carrying_on(passes[-1], part)):
            passes[-1].append(rest)
        else:
            passes.append([part])
    return [sorted((s for part in each for s in part), key=lambda s: s.place) for each in passes]


def _carrying_on(before: list[list[Slice]], part: list[Slice]) -> list[Slice]:
    """`part` less its seam, if it lies beyond `before` in the way that the table was moving."""
    first, last = before[0], before[-1]
    above = [each for each in part if each.place > last[-1].place >= first[-1].place]
    below = [each for each in part if each.place < last[0].place <= first[0].place]
    rest = max(above, below, key=len)
    return rest if len(part) - len(rest) <= SEAM_SLICES else []


def _by_turn(slices: list[Slice]) -> list[list[Slice]]:
    """A copy of a slice is dropped. For the rest, only the order of making is left to go by."""
    at = _grouped(slices, [each.place for each in slices])
    for here in at:
        if len(here) > 1:
            here.sort(key=_when)
            here[:] = {stored_values(each.frame).tobytes(): each for each in here}.values()
            if len(set(map(_when, here))) < len(here):
                raise Refusal(AMBIGUOUS)
    turns = {len(here) for here in at}
    if len(turns) == 1:
        return [list(stack) for stack in zip(*at, strict=True)]
    if sum(len(here) > 1 for here in at) < FEWEST_IN_A_PASS:  # strays, and no pass
        return [[here[0] for here in at]]
    runs: list[list[Slice]] = [[]]
    for each in sorted((each for here in at for each in here), key=_when):
        places = [one.place for one in (*runs[-1][-2:], each)]
        if sorted(set(places)) not in (places, places[::-1]):
            runs.append([])
        runs[-1].append(each)
    if len(runs) > max(turns):
        raise Refusal(AMBIGUOUS)
    return runs


def _seconds(frame: Frame) -> float:
    """Since midnight, or 0 if unstated."""
    time = frame.text("FrameAcquisitionDateTime")[8:] or frame.text("AcquisitionTime")
    digits = time.replace(":", "").partition(".")[0][:6].ljust(6, "0")
    if not digits.isdecimal():
        return 0
    return 3600 * int(digits[:2]) + 60 * int(digits[2:4]) + int(digits[4:])


def _when(each: Slice) -> tuple[float, ...]:
    frame = each.frame
    acquisition = frame.number("FrameAcquisitionNumber", "AcquisitionNumber") or 0
    return _seconds(frame), acquisition, frame.number("InstanceNumber") or 0, frame.index or 0
