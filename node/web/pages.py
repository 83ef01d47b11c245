"""Templates, and the headers that every page gets."""

import re
from datetime import datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

HEADERS = {
    # No script runs at all, and nothing is fetched from another host.
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; "
    "style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def page(request: Request, template: str, status: int = 200, /, **values: object) -> Response:
    text = TEMPLATES.get_template(template).render(form_key=request.state.form_key, **values)
    return HTMLResponse(text, status, HEADERS)


def _moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"


def _duration(seconds: float) -> str:
    units = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))
    size, name = next((unit for unit in units if seconds >= 2 * unit[0]), units[-1])
    return f"{seconds / size:.0f} {name}"


def _person(name: str) -> str:
    family, *others = name.strip("=").partition("=")[0].split("^")
    return ", ".join(filter(None, [family, " ".join(filter(None, others))]))


def _day(text: str) -> str:
    return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)


def _kind(kind: str) -> str:
    return kind.replace("_", " ").upper() if kind[0] == "s" else kind.replace("_", " ").capitalize()


TEMPLATES = Environment(
    loader=PackageLoader("node.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {
    "moment": _moment,
    "duration": _duration,
    "person": _person,
    "day": _day,
    "kind": _kind,
}
