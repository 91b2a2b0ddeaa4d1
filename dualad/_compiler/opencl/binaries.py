"""The disk cache of compiled kernels. It is only a convenience, so no failure of it is an error.

A file holds the SHA-256 of a binary and then that binary, which never reaches a driver unchecked.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

_MOST_FILES = 2000
_DIGEST_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("DUALAD_CACHE_DIR") or platformdirs.user_cache_dir("dualad"))


def _path(key: str) -> Path:
    return folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.kernel"


def _seal(key: str, binary: bytes) -> bytes:
    return hashlib.sha256(key.encode() + binary).digest()


def load(key: str) -> bytes | None:
    try:
        content = _path(key).read_bytes()
    except OSError:
        return None
    binary = content[_DIGEST_SIZE:]
    return binary if _seal(key, binary) == content[:_DIGEST_SIZE] else None


def store(key: str, binary: bytes) -> None:
    """It appears whole or not at all. The oldest files make room."""
    with contextlib.suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder()) as scratch:
            (written := Path(scratch, "new")).write_bytes(_seal(key, binary) + binary)
            written.replace(_path(key))
        if len(files := list(folder().glob("*.kernel"))) > _MOST_FILES:
            for old in sorted(files, key=lambda file: file.stat().st_mtime)[: _MOST_FILES // 4]:
                old.unlink()
