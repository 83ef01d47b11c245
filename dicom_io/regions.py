"""The part of the body that a series says it shows."""

import re
from functools import lru_cache

# Body Part Examined's defined terms, and the stems of descriptions in several languages.
REGIONS = {
    "head": r"head|brain|skull|crani|cerebr|kopf|sch[aä]del|hirn|cr[aâá]ne|"
    r"willis|\bcow\b|sinus|頭|头|脳",
    "neck": r"neck|carotid|hals|\bcou\b|cuello|頸|颈",
    "chest": r"chest|thora|t[oó]rax|lung|pulmo|heart|cardi|herz|coronar|ctpa|\bpe\b|breast|胸",
    "abdomen": r"abd|liver|hepat|leber|foie|bauch|h[ií]gado|fegato|pancr|"
    r"\b[ct]ap\b|\ba/p\b|whole ?body|腹|肝",
    "other": r"spine|\b[hbl]ws\b|knee|knie|shoulder|\bhip\b|ankle|wrist|foot|extrem|\bleg\b|pelvi",
}


@lru_cache
def regions_in(text: str) -> frozenset[str]:
    words = text.casefold().replace("_", " ")
    return frozenset(name for name, stems in REGIONS.items() if re.search(stems, words))
