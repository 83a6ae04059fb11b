import gzip
import tarfile

import pytest

from workbench import UserError, Workspace
from workbench.upkeep.backup import restore_backup


@pytest.fixture(params=["with checksums", "release 0.4.0"])
def archive_path(trained, working_directory, request):
    trained.dataset("films").correct(0, "odd")
    if request.param == "with checksums":
        trained.back_up("all.tar")
    else:
        with tarfile.open("all.tar", "w") as archive:
            for name in ("workspace.db", "jobs.db", "corrections", "datasets", "runs"):
                archive.add(trained.root / name, name)
    return working_directory / "all.tar"


def get_members(path):
    with tarfile.open(path) as archive:
        return {member.name: member for member in archive}


def assert_refused(content, directory, cause="damaged"):
    (directory / "bad").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        restore_backup(directory / "bad", directory / "new")
    assert not list(directory.glob("*new"))


def flip_byte(content, offset):
    flipped = bytearray(content)
    flipped[offset] ^= 1
    return bytes(flipped)


def test_an_intact_backup_restores(archive_path, working_directory):
    restore_backup(archive_path, working_directory / "new")
    assert Workspace.open("new").dataset("films").split().row(0).labels == ("odd",)
    assert not list((working_directory / "new").glob("*checksums*"))


def test_a_truncated_tar_is_refused(archive_path, working_directory):
    content = archive_path.read_bytes()
    members = list(get_members(archive_path).values())
    sizes = [member.offset for member in members]
    sizes += [members[-1].offset + 100, members[-1].offset_data + 1, len(content) - 1]
    for size in sizes:
        assert_refused(content[:size], working_directory)


def test_a_corrupt_header_is_not_treated_as_the_end_of_the_archive(archive_path, working_directory):
    content = archive_path.read_bytes()
    offset = get_members(archive_path)["runs"].offset
    assert_refused(flip_byte(content, offset), working_directory)
    assert_refused(content[:offset] + bytes(512) + content[offset + 512 :], working_directory)


def test_a_bad_gzip_trailer_is_refused(archive_path, working_directory):
    compressed = gzip.compress(archive_path.read_bytes())
    assert_refused(flip_byte(compressed, -8), working_directory, "CRC")
    assert_refused(compressed[:-4], working_directory)


def test_a_damaged_database_is_refused(archive_path, working_directory):
    offset = get_members(archive_path)["workspace.db"].offset_data
    assert_refused(flip_byte(archive_path.read_bytes(), offset), working_directory, "workspace.db")


def test_checksums_find_a_changed_byte_and_a_zeroed_end(trained, working_directory):
    trained.dataset("films").correct(0, "odd")
    trained.back_up("all.tar")
    content = (working_directory / "all.tar").read_bytes()
    assert_refused(flip_byte(content, content.index(b'"change":')), working_directory, "checksum")
    offset = get_members("all.tar")["runs"].offset
    assert_refused(content[:offset].ljust(len(content), b"\0"), working_directory, "missing")


def test_a_backup_is_not_restored_inside_a_workspace(archive_path, trained):
    with pytest.raises(UserError, match="inside the workspace"):
        restore_backup(archive_path, trained.root / "corrections/new")
