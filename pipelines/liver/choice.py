"""Which CT a radiologist would measure a liver on."""

import math
import re
from enum import StrEnum

from dicom_io.acquisition import Acquisition
from dicom_io.findings import Merit

# Thinner slices than these add nothing at the model's spacing.
THIN_ENOUGH_MM = 3.0


class Phase(StrEnum):
    """From the worst for finding segments to the best: veins draw their borders."""

    UNENHANCED = "unenhanced"
    ARTERIAL = "arterial"
    UNCLEAR = "weakly enhanced"
    DELAYED = "delayed"
    PORTAL = "portal venous"


# In several languages. A description that fits more than one phase says nothing.
DESCRIBED = {
    Phase.UNENHANCED: r"\b(nativ\w*|unenhanced|plain|pre|vnc|non ?con\w*|precon\w*|without|"
    r"w ?o|ohne km|sans|sin contraste|senza mdc|basale?|blanco)\b|単純|平扫",
    Phase.ARTERIAL: r"\b(art|arteri\w*|artéri\w*)\b|動脈|动脉",
    Phase.PORTAL: r"\b(porta\w*|pvp?|ven|veno\w*|venö\w*|veneu\w*|veineu\w*)\b|門脈|门脉",
    Phase.DELAYED: r"\b(delay\w*|equilib\w*|spät(phase)?|tardi\w*)\b|平衡|延迟",
}
SECONDS_AFTER_INJECTION = {
    Phase.ARTERIAL: (5, 45),
    Phase.PORTAL: (55, 110),
    Phase.DELAYED: (150, 1200),
}


def objection(acquisition: Acquisition) -> str | None:
    if reason := acquisition.not_slices_of("CT"):
        return f"The liver pipeline takes {reason}."
    # Unspecified, US, is what some converters write on ordinary CT.
    if acquisition.rescale_type.upper() not in ("", "HU", "US"):
        return f"The liver pipeline takes HU, and these values are {acquisition.rescale_type}."
    return None


def stated_phase(acquisition: Acquisition) -> Phase | None:
    words = " ".join(re.findall(r"[^\W\d_]+", acquisition.description))
    described = [phase for phase, pattern in DESCRIBED.items() if re.search(pattern, words)]
    if len(described) == 1:
        return described[0]
    delay_s = acquisition.contrast_delay_s or 0
    timed = (
        phase for phase, (low, high) in SECONDS_AFTER_INJECTION.items() if low <= delay_s <= high
    )
    return next(timed, None)


def promise(acquisition: Acquisition) -> Merit:
    return merit(acquisition, stated_phase(acquisition) or Phase.PORTAL, True, math.inf)


def merit(acquisition: Acquisition, phase: Phase, whole: bool, liver_hu: float) -> Merit:
    return [
        list(Phase).index(phase),
        whole,
        acquisition.original,
        acquisition.axial,
        -max(round(acquisition.step_mm, 1), THIN_ENOUGH_MM),
        stated_phase(acquisition) is not None,
        acquisition.contrast_agent,
        liver_hu,
    ]
