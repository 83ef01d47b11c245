"""QIDO-RS: searching what the node holds. The newest comes first."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

from pydicom import Dataset
from pydicom.datadict import dictionary_VR, tag_for_keyword
from sqlalchemy import ColumnElement, Select, func, select
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from dicom_io.errors import Refusal
from dicom_io.files import read_header
from dicom_io.frames import Frame
from dicom_io.series import MOST_SLICES
from node.database import Database, reading
from node.holdings import IS_SHOWN, SERIES_KEYWORDS, STUDY_KEYWORDS, files_of
from node.records import Holding
from node.spool import Spool
from node.web.dicom_json import as_json
from node.web.matching import Condition, Query
from node.web.paths import DICOM_JSON, url_of

INSTANCE_KEYWORDS = (
    "SOPClassUID", "SOPInstanceUID", "InstanceNumber", "Rows", "Columns", "BitsAllocated",
    "NumberOfFrames",
)  # fmt: skip
IN_DATABASE = (*STUDY_KEYWORDS, *SERIES_KEYWORDS, "ModalitiesInStudy")
# An instance's attributes are in its file alone, so a search among them has to be narrow.
MOST_FILES_READ = 20_000

Match = dict[str, Any]


class Qido:
    def __init__(self, database: Database, spool: Spool) -> None:
        self._database = database
        self._spool = spool

    def studies(self, request: Request) -> Response:
        query = Query.of(request.query_params, {})
        study = Holding.study_instance_uid
        matching = _matching(query.conditions)
        # Every result lies in the study of a source, and has its patient.
        if all(condition.keyword in STUDY_KEYWORDS for condition in query.conditions):
            matching = matching.where(Holding.job_id.is_(None))
        newest = (
            matching.with_only_columns(study).group_by(study).order_by(func.min(Holding.id).desc())
        )
        with reading(self._database) as session:
            uids = session.scalars(_page(newest, query))
            held: dict[str, list[Holding]] = {uid: [] for uid in uids}
            shown = select(Holding).where(study.in_(held), IS_SHOWN).order_by(Holding.id)
            for holding in session.scalars(shown):
                held[holding.study_instance_uid].append(holding)
        return _answer([self._study(request, its) for its in held.values()], query)

    def series(self, request: Request) -> Response:
        query = Query.of(request.query_params, request.path_params)
        with reading(self._database) as session:
            newest = _matching(query.conditions).order_by(Holding.id.desc())
            holdings = session.scalars(_page(newest, query)).all()
        return _answer([self._series(request, holding) for holding in holdings], query)

    def instances(self, request: Request) -> Response:
        query = Query.of(request.query_params, request.path_params, MOST_SLICES)
        above = [condition for condition in query.conditions if condition.keyword in IN_DATABASE]
        own = [condition for condition in query.conditions if condition not in above]
        with reading(self._database) as session:
            newest = _matching(above).order_by(Holding.id.desc()).limit(MOST_FILES_READ + 1)
            holdings = session.scalars(newest).all()
        headers = (
            header
            for header in self._headers(holdings)
            if all(condition.holds_for(Frame(header).text(condition.keyword)) for condition in own)
        )
        keywords = (*STUDY_KEYWORDS, *SERIES_KEYWORDS, *INSTANCE_KEYWORDS, *query.included)
        page = islice(headers, query.offset, query.offset + query.limit + 1)
        return _answer([_instance(request, header, keywords) for header in page], query)

    def _headers(self, holdings: Sequence[Holding]) -> Iterator[Dataset]:
        paths = (path for holding in holdings for path in files_of(holding, self._spool))
        for count, path in enumerate(paths):
            if count == MOST_FILES_READ:
                raise HTTPException(413, "Name the study or the series, to search fewer files.")
            with suppress(Refusal, FileNotFoundError):
                yield read_header(path)

    def _study(self, request: Request, holdings: Sequence[Holding]) -> Match:
        texts: dict[str, str] = defaultdict(str)
        for holding in reversed(holdings):
            texts |= holding.attributes
        modalities = sorted({holding.attributes.get("Modality", "OT") for holding in holdings})
        return _elements(
            {keyword: texts[keyword] for keyword in STUDY_KEYWORDS}
            | {
                "ModalitiesInStudy": "\\".join(modalities),
                "NumberOfStudyRelatedSeries": len(holdings),
                "NumberOfStudyRelatedInstances": sum(map(self._count, holdings)),
                "RetrieveURL": url_of(request, texts["StudyInstanceUID"]),
            }
        )

    def _series(self, request: Request, holding: Holding) -> Match:
        uids = holding.study_instance_uid, holding.series_instance_uid
        return _elements(
            {key: holding.attributes.get(key, "") for key in (*STUDY_KEYWORDS, *SERIES_KEYWORDS)}
            | {
                "NumberOfSeriesRelatedInstances": self._count(holding),
                "RetrieveURL": url_of(request, *uids),
            }
        )

    def _count(self, holding: Holding) -> int:
        return holding.instances or len(files_of(holding, self._spool))


def _matching(conditions: Sequence[Condition]) -> Select[Holding]:
    return select(Holding).where(*map(_as_sql, conditions), IS_SHOWN)


def _as_sql(condition: Condition) -> ColumnElement[bool]:
    if condition.keyword not in IN_DATABASE:
        raise HTTPException(400, f"{condition.keyword} cannot be searched for at this level.")
    if condition.keyword == "StudyInstanceUID":
        return condition.on(Holding.study_instance_uid.expression)
    keyword = "Modality" if condition.keyword == "ModalitiesInStudy" else condition.keyword
    return condition.on(Holding.attributes[keyword].as_string())


def _page(rows: Select[Any], query: Query) -> Select[Any]:
    """One more than was asked for, to tell whether there are more."""
    return rows.offset(query.offset).limit(query.limit + 1)


def _instance(request: Request, header: Dataset, keywords: Sequence[str]) -> Match:
    uids = (Frame(header).text(f"{level}InstanceUID") for level in ("Study", "Series", "SOP"))
    return as_json(header, keywords) | _elements({"RetrieveURL": url_of(request, *uids)})


def _elements(values: Mapping[str, object]) -> Match:
    """In the DICOM JSON model."""
    elements = {}
    for keyword, value in values.items():
        tag, vr = _entry(keyword)
        parts: list[Any] = str(value).split("\\") if value != "" else []
        if vr == "PN":
            groups = ("Alphabetic", "Ideographic", "Phonetic")
            parts = [dict(zip(groups, part.split("="), strict=False)) for part in parts]
        elif vr == "IS":
            parts = [int(part) for part in parts if part.removeprefix("-").isdecimal()]
        elements[tag] = {"vr": vr} | ({"Value": parts} if parts else {})
    return elements


@cache
def _entry(keyword: str) -> tuple[str, str]:
    return f"{tag_for_keyword(keyword):08X}", dictionary_VR(keyword)


def _answer(matches: list[Match], query: Query) -> Response:
    if not matches:
        return Response(status_code=204)
    more = '299 hilum "There are additional results that can be requested"'
    headers = {"Warning": more} if len(matches) > query.limit else {}
    page = [dict(sorted(match.items())) for match in matches[: query.limit]]
    return JSONResponse(page, headers=headers, media_type=DICOM_JSON)
