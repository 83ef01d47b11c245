"""Tokens and passwords, each in a file of its own so that the configuration can be shared."""

from pathlib import Path
from secrets import token_urlsafe

from dicom_io.errors import HilumError


def make_token(path: Path) -> bool:
    """False if there is one already."""
    try:
        path.touch(mode=0o600, exist_ok=False)
    except FileExistsError:
        return False
    path.write_text(token_urlsafe() + "\n")
    return True


def read_secret(path: Path, key: str) -> str:
    try:
        secret = path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        raise HilumError(f"{key} should be a readable UTF-8 file, and {path} is not.") from error
    if not (secret and secret.isprintable()):
        raise HilumError(f"{key} should hold one line of text, and {path} does not.")
    return secret
