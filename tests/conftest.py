import tarfile
from pathlib import Path

import pytest

from dicom_io.synthetic import write_series
from pipelines.liver.phantom import abdomen
from pipelines.processor import Processor

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the public scans are not in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def real_dicom(shared, tmp_path_factory):
    """A folder for each archive of real series."""
    root = tmp_path_factory.mktemp("real")
    for name in ("liver_ct_crlm", "liver_ct_hcc", "vendor_samples"):
        with tarfile.open(shared / "dicom" / f"{name}.tar.xz") as archive:
            archive.extractall(root / name, filter="data")
    return root


@pytest.fixture(scope="session")
def phantom():
    return abdomen()


@pytest.fixture
def phantom_files(phantom, tmp_path):
    return write_series(phantom, tmp_path / "phantom")


@pytest.fixture(scope="session")
def liver():
    return Processor("liver")


@pytest.fixture(scope="session")
def willis():
    return Processor("willis")
