"""A QIDO-RS query string, as conditions on attributes."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pydicom.datadict import dictionary_VR, keyword_dict, keyword_for_tag
from sqlalchemy import ColumnElement, func, or_
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException

MOST_RESULTS = 500
MOST_CONDITIONS, LONGEST_VALUE = 32, 4096


@dataclass(frozen=True)
class Condition:
    """A list of UIDs or modalities, a range of dates or times, or a pattern in any case."""

    keyword: str
    value: str

    def on(self, text: ColumnElement[str]) -> ColumnElement[bool]:
        kind = dictionary_VR(self.keyword)
        if kind == "UI":
            return text.in_(self._choices)
        if kind in ("DA", "TM"):
            first, last = self._range
            return (text >= first) & (text <= last + "~")
        # LIKE ignores case in ASCII alone.
        patterns = (
            re.sub(r"[%_!]", r"!\g<0>", each).replace("*", "%").replace("?", "_")
            for each in self._choices
        )
        # A name can be written in up to three scripts, and any one of them will do.
        forms = ("{}", "{}=%", "%={}", "%={}=%") if kind == "PN" else ("{}",)
        liked = (form.format(pattern) for pattern in patterns for form in forms)
        return or_(*(func.coalesce(text, "").like(pattern, escape="!") for pattern in liked))

    def holds_for(self, text: str) -> bool:
        if dictionary_VR(self.keyword) in ("DA", "TM"):
            first, last = self._range
            return bool(text) and first <= text <= last + "~"
        return any(fnmatchcase(text, each.replace("[", "[[]")) for each in self._choices)

    @property
    def _choices(self) -> list[str]:
        listed = dictionary_VR(self.keyword) in ("UI", "CS")
        return re.split(r"[,\\]", self.value)[:500] if listed else [self.value]

    @property
    def _range(self) -> tuple[str, str]:
        first, dash, last = self.value.partition("-")
        if not re.fullmatch(r"[\d.]*", first + last):
            raise HTTPException(400, f"{self.keyword} should be in digits, or a range FROM-TO.")
        return first, last if dash else first


@dataclass(frozen=True)
class Query:
    conditions: list[Condition]
    included: list[str]
    offset: int
    limit: int

    @staticmethod
    def of(parameters: QueryParams, path: dict[str, str], most: int = MOST_RESULTS) -> "Query":
        """`path` has the UIDs that the URL's path names."""
        pairs = parameters.multi_items()
        if len(pairs) > 4 * MOST_CONDITIONS or any(len(v) > LONGEST_VALUE for _, v in pairs):
            raise HTTPException(400, "The query is too long.")
        controls = ("limit", "offset", "includefield", "fuzzymatching", "orderby")
        asked = [(_keyword(key), value) for key, value in pairs if key not in controls]
        fields = [f for listed in parameters.getlist("includefield") for f in listed.split(",")]
        return Query(
            [Condition(key, value) for key, value in (*asked, *path.items()) if value.strip("*")],
            [key for key, _ in asked] + [_keyword(f) for f in fields if f not in ("", "all")],
            _count(parameters, "offset", 0),
            min(_count(parameters, "limit", most), most),
        )


def _keyword(key: str) -> str:
    keyword = keyword_for_tag(int(key, 16)) if re.fullmatch("[0-9A-Fa-f]{8}", key) else key
    if not keyword or keyword not in keyword_dict:
        raise HTTPException(400, f"{key!r} is not a top-level DICOM attribute.")
    return keyword


def _count(parameters: QueryParams, key: str, default: int) -> int:
    text = parameters.get(key, str(default))
    if not re.fullmatch("[0-9]{1,12}", text):
        raise HTTPException(400, f"{key} should be a whole number.")
    return int(text)
