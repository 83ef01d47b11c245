"""The URLs and media types of DICOMweb."""

from urllib.parse import quote

from starlette.requests import Request

ROOT = "/dicom-web"
DICOM, DICOM_JSON, OCTETS = (
    "application/dicom",
    "application/dicom+json",
    "application/octet-stream",
)


def url_of(request: Request, *uids: str) -> str:
    """Of a study, a series in it, or an instance in that."""
    levels = zip(("studies", "series", "instances"), uids, strict=False)
    path = "".join(f"/{level}/{quote(uid, safe='')}" for level, uid in levels)
    return _root(request) + path


def _root(request: Request) -> str:
    if "dicomweb_root" in request.scope:  # once for a page of matches
        return str(request.scope["dicomweb_root"])
    base = request.base_url
    # dicomweb-client leaves the port out of its Host header. A proxy's own port is not ours.
    if not (base.port or any("forwarded" in name for name in request.headers)):
        base = base.replace(port=request.scope["server"][1])
    request.scope["dicomweb_root"] = root = str(base).rstrip("/") + ROOT
    return root
