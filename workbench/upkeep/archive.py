"""Tar archives with a checksum for each file, and their verified extraction."""

import gzip
import io
import json
import tarfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from xxhash import xxh3_128

from jobs.errors import UserError
from jobs.outputs import compute_checksum

# The last member. It maps each file's name to its checksum.
MANIFEST = "backup-checksums.json"
# In the global header, so that a lost manifest is noticed. Other tar programs ignore a comment.
HEADER_COMMENT = f"workbench backup with {MANIFEST}"
CHUNK_SIZE = 1 << 20


class DamagedArchiveError(UserError):
    """An archive failed verification."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} is damaged, or no archive: {cause}. Nothing was restored.")


class _HashingReader:
    """Hashes the bytes that go into the archive, since the file may change afterwards."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.hash = xxh3_128()

    def read(self, size: int = -1, /) -> bytes:
        data = self._file.read(size)
        self.hash.update(data)
        return data


class ArchiveWriter:
    """Adds members to an archive, and collects their checksums."""

    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive
        self.checksums: dict[str, str] = {}

    def get_names(self) -> set[str]:
        """Return the names of the members so far."""
        return set(self._archive.getnames())

    def add_directory(self, name: str, modified_time: float) -> None:
        """Add a private directory, without its content."""
        member = tarfile.TarInfo(name)
        member.type = tarfile.DIRTYPE
        member.mode = 0o700
        member.mtime = int(modified_time)
        self._archive.addfile(member)

    def add_file(self, name: str, file: IO[bytes], size: int, modified_time: float) -> None:
        """Add the next `size` bytes of `file` as the member `name`."""
        member = tarfile.TarInfo(name)
        member.size = size
        member.mtime = int(modified_time)
        reader = _HashingReader(file)
        self._archive.addfile(member, reader)
        self.checksums[name] = reader.hash.hexdigest()


@contextmanager
def create_archive(path: Path, *, compress: bool) -> Iterator[ArchiveWriter]:
    """Yield a writer for a new archive at `path`, and add the manifest after the block."""
    headers = {"comment": HEADER_COMMENT}
    with (
        tarfile.open(path, "w:gz", compresslevel=1, pax_headers=headers)
        if compress
        else tarfile.open(path, "w", pax_headers=headers)
    ) as archive:
        writer = ArchiveWriter(archive)
        yield writer
        manifest = json.dumps(writer.checksums).encode()
        writer.add_file(MANIFEST, io.BytesIO(manifest), len(manifest), time.time())


def extract_archive(path: Path, directory: Path) -> bool:
    """Extract an archive, and verify its end marker, its gzip CRC and its checksums.

    Args:
        path: The archive.
        directory: An empty directory, which the caller discards after an error.

    Returns:
        Whether the archive has checksums. Backups of release 0.4.0 and earlier have none.

    Raises:
        DamagedArchiveError: The archive is damaged or truncated.
    """
    try:
        with tarfile.open(path) as archive:
            archive.extractall(directory, filter="data")
            _check_end(archive)
            has_checksums = archive.pax_headers.get("comment") == HEADER_COMMENT
        if has_checksums:
            _check_manifest(directory)
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
        raise DamagedArchiveError(path, str(error).partition("\n")[0].rstrip(".:")) from None
    (directory / MANIFEST).unlink(missing_ok=True)
    return has_checksums


def _check_end(archive: tarfile.TarFile) -> None:
    """Verify the end marker and gzip's CRC.

    `tarfile` treats a missing or invalid header as the end, and stops reading before the CRC.
    """
    file = archive.fileobj
    while chunk := file.read(CHUNK_SIZE):
        if chunk.strip(b"\0"):
            raise tarfile.ReadError(f"invalid header at byte {archive.offset:,}")
    # The end marker is two zero blocks, padded to a whole record.
    size = file.tell()
    if size < archive.offset + 2 * tarfile.BLOCKSIZE or size % tarfile.RECORDSIZE:
        raise tarfile.ReadError(f"it is truncated at byte {size:,}")


def _check_manifest(directory: Path) -> None:
    if not (directory / MANIFEST).is_file():
        raise tarfile.ReadError(f"{MANIFEST} is missing")
    for name, expected in json.loads((directory / MANIFEST).read_bytes()).items():
        if not (directory / name).is_file():
            raise tarfile.ReadError(f"{name} is missing")
        if compute_checksum(directory / name) != expected:
            raise tarfile.ReadError(f"{name} does not match its checksum")
