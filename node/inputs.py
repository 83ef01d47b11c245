"""What `hilum run` and `hilum route` can be given: a folder, a zip, or one file."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from dicom_io.errors import HilumError
from dicom_io.files import Studies, find_studies
from dicom_io.nifti import read_nifti
from dicom_io.synthetic import CT, TOF, rescaled_to_store, write_series

MOST_ZIPPED_BYTES, MOST_ZIPPED_FILES = 2**35, 200_000


@contextmanager
def opened(path: Path) -> Iterator[Studies]:
    if path.is_dir():
        yield find_studies(path)
        return
    if not path.exists():
        raise HilumError(f"{path} does not exist.")
    with TemporaryDirectory() as scratch:
        name = path.name.lower()
        if name.endswith((".nii", ".nii.gz")):
            _convert(path, Path(scratch))
        elif name.endswith(".zip"):
            _unzip(path, Path(scratch))
        else:
            (Path(scratch) / path.name).symlink_to(path.resolve())
        yield find_studies(Path(scratch), path)


def _convert(path: Path, folder: Path) -> None:
    """NIfTI names no modality. Fat and air are well below zero in a CT, and nothing is in a TOF."""
    volume = read_nifti(path)
    if not np.isfinite(volume.voxels).all():
        raise HilumError(f"{path} has voxels that are not numbers.")
    if np.mean(volume.voxels < -20) > 0.05:
        write_series(volume, folder, CT)
    else:
        write_series(rescaled_to_store(volume), folder, TOF)


def _unzip(path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if (
                len(members) > MOST_ZIPPED_FILES
                or sum(m.file_size for m in members) > MOST_ZIPPED_BYTES
            ):
                raise HilumError(f"{path} holds over 32 GiB or 200,000 files. Unpack it yourself.")
            archive.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise HilumError(f"{path} cannot be unpacked: {error}") from error
