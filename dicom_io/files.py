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


def silence_libraries() -> None:
    """Their remarks on odd attributes quote the values, patients' names among them."""
    for library in ("pydicom", "highdicom", "pynetdicom"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", module=library)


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


def find_series(folder: Path) -> dict[str, list[Path]]:
    """The DICOM files at any depth below `folder`, by Series Instance UID, if it is known."""
    if not folder.is_dir():
        raise HilumError(f"{folder} is not a folder.")
    series: defaultdict[str, list[Path]] = defaultdict(list)
    nameless = []
    for path in sorted(folder.rglob("*")):
        named_as_dicom = path.suffix.lower() == ".dcm" and not path.name.startswith(".")
        if path.is_file() and (named_as_dicom or is_dicom(path)):
            try:
                uid = read_header(path).get("SeriesInstanceUID")
            except Refusal:
                nameless.append(path)
                continue
            if uid:
                series[str(uid)].append(path)
    if not series:
        raise damaged(nameless[0]) if nameless else HilumError(f"{folder} holds no DICOM images.")
    # A file cut off before its series' UID may be the end slice of any series beside it.
    for paths in series.values():
        folders = {path.parent for path in paths}
        paths.extend(path for path in nameless if path.parent in folders)
    placed = {path for paths in series.values() for path in paths}
    if unplaced := [path for path in nameless if path not in placed]:
        series[""] = unplaced
    return series
