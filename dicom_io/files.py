"""Finding DICOM files, and reading their headers."""

import logging
import warnings
from collections import defaultdict
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.misc import is_dicom
from pydicom.tag import Tag
from pydicom.uid import MediaStorageDirectoryStorage

from dicom_io.errors import HilumError, Refusal

# Anything longer, pixels above all, stays on disk until it is asked for.
LARGEST_HEADER_VALUE_BYTES = 2**14

# Files by the UIDs of their study and series, which are empty where unknown.
Studies = dict[str, dict[str, list[Path]]]


def silence_libraries() -> None:
    """Their remarks on odd attributes quote the values, patients' names among them."""
    for library in ("pydicom", "highdicom", "pynetdicom"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    # Whatever module they blame: a warning can name its caller's line.
    warnings.simplefilter("ignore", UserWarning)


def damaged(path: Path | str) -> Refusal:
    return Refusal(f"The file {Path(path).name} is truncated or damaged. Send the series again.")


def read_header(path: Path) -> Dataset:
    if not is_dicom(path):
        raise damaged(path)
    try:
        header = dcmread(path, defer_size=LARGEST_HEADER_VALUE_BYTES)
        is_index = header.file_meta.get("MediaStorageSOPClassUID") == MediaStorageDirectoryStorage
        identified = header.get("SOPInstanceUID") and header.get("SeriesInstanceUID")
        # If nothing follows the series' UID, the file may end in the middle of it.
        identified = identified and max(header.keys()) > Tag("SeriesInstanceUID")
    except Exception as error:  # pydicom raises a dozen kinds on a broken file
        raise damaged(path) from error
    if not (identified or is_index):
        raise damaged(path)
    return header


def find_studies(folder: Path, given: Path | None = None) -> Studies:
    """The DICOM files at any depth below `folder`. Errors call it by the name `given`."""
    series: defaultdict[str, list[Path]] = defaultdict(list)
    nameless: defaultdict[Path, list[Path]] = defaultdict(list)
    series_in: defaultdict[Path, set[str]] = defaultdict(set)
    study_of = {"": ""}
    for path in sorted(folder.rglob("*")):
        named_as_dicom = path.suffix.lower() == ".dcm" and not path.name.startswith(".")
        if path.is_file() and (named_as_dicom or is_dicom(path)):
            try:
                header = read_header(path)
            except Refusal:
                nameless[path.parent].append(path)
                continue
            if uid := str(header.get("SeriesInstanceUID") or ""):
                series[uid].append(path)
                series_in[path.parent].add(uid)
                study_of.setdefault(uid, str(header.get("StudyInstanceUID") or ""))
    if not series:
        first = next((paths[0] for paths in nameless.values()), None)
        raise damaged(first) if first else HilumError(f"{given or folder} holds no DICOM images.")
    # A file cut off before its series' UID is most likely a slice of the one series beside it.
    for parent, paths in nameless.items():
        beside = series_in[parent]
        series[beside.pop() if len(beside) == 1 else ""] += paths
    studies: defaultdict[str, dict[str, list[Path]]] = defaultdict(dict)
    for uid, paths in series.items():
        studies[study_of[uid]][uid] = paths
    return studies
