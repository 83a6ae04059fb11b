import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from jobs.errors import UserError
from jobs.outputs import OutputExistsError, write_directory, write_file, write_files


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = tmp_path / "project/.workbench"
    (root / "corrections/d").mkdir(parents=True)
    (root / "corrections/d/log.jsonl").write_text("corrections")
    (root / "workspace.db").touch()
    monkeypatch.chdir(root.parent)
    return root


def write_text(path, root, text, kind="report", overwrite=False):
    with write_file(Path(path), root, kind, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(text)


def write_model(path, root, names, overwrite=False):
    with write_directory(Path(path), root, "model", overwrite=overwrite) as temporary_path:
        for name in names:
            (temporary_path / name).parent.mkdir(exist_ok=True)
            (temporary_path / name).write_text(name)


def list_files(directory):
    paths = Path(directory).rglob("*")
    return sorted(str(path.relative_to(directory)) for path in paths if path.is_file())


def test_an_export_is_replaced_until_it_is_edited(root):
    write_text("a", root, "one")
    write_text("a", root, "two")
    status = Path("a").stat()
    Path("a").write_text("owt")
    os.utime("a", ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(OutputExistsError, match="--overwrite"):
        write_text("a", root, "three")
    assert Path("a").read_text() == "owt"
    write_text("a", root, "three", overwrite=True)
    assert Path("a").read_text() == "three"


def test_a_source_with_the_bytes_of_an_export_is_not_replaced(root):
    Path("source").write_text("rows")
    write_text("export", root, "rows")
    with pytest.raises(OutputExistsError):
        write_text("source", root, "corrected rows")


@pytest.mark.parametrize(("first", "second"), [("log", "report"), (None, None)])
def test_another_kind_of_export_or_a_backup_is_not_replaced(root, first, second):
    write_text("a", root, "one", first)
    with pytest.raises(OutputExistsError):
        write_text("a", root, "two", second)


def test_an_export_is_recognized_after_the_project_or_the_workspace_moves(root, tmp_path):
    write_text("a", root, "one")
    project = root.parent.rename(tmp_path / "moved")
    write_text(project / "a", project / ".workbench", "two")
    write_text(project / "a", (project / ".workbench").rename(tmp_path / "elsewhere"), "three")
    assert (project / "a").read_text() == "three"


def test_an_export_from_a_read_only_workspace_is_recognized(root):
    (root / "exports").touch()  # Unlike a file mode, this also blocks the root user.
    write_text("a", root, "one")
    write_text("a", root, "two")
    assert Path("a").read_text() == "two"


def test_a_link_is_followed_and_the_mode_is_kept(root):
    Path("link").symlink_to("target")
    write_text("link", root, "one")
    Path("target").chmod(0o640)
    with write_file(Path("link"), root, "report", overwrite=False) as temporary_path:
        assert temporary_path.stat().st_mode & 0o077 == 0
        temporary_path.write_text("two")
    assert Path("link").is_symlink()
    assert Path("target").read_text() == "two"
    assert stat.S_IMODE(Path("target").stat().st_mode) == 0o640


@pytest.mark.parametrize(
    "path",
    [
        ".workbench/corrections/d/log.jsonl",
        ".workbench/new/file",
        "file-link",
        "directory-link/d/log.jsonl",
        "directory-link/../file",
        ".workbench/runs/file",
        "scratch/file",
        "other/corrections/file",
    ],
)
@pytest.mark.parametrize("write", [write_text, write_model])
def test_nothing_is_written_inside_a_workspace(root, path, write):
    shutil.copytree(root, "other")
    Path("file-link").symlink_to(root / "corrections/d/log.jsonl")
    Path("directory-link").symlink_to(root / "corrections")
    Path("scratch").mkdir()
    (root / "runs").symlink_to(root.parent / "scratch")
    before = set(root.parent.rglob("*"))
    with pytest.raises(UserError, match="inside the workspace"):
        write(path, root, "x", overwrite=True)
    assert set(root.parent.rglob("*")) == before
    assert (root / "corrections/d/log.jsonl").read_text() == "corrections"


def test_a_fifo_receives_the_content_and_stays_a_fifo(root):
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path("pipe").read_text)
        write_text("pipe", root, "rows")
    assert received.result() == "rows"
    assert Path("pipe").is_fifo()


def test_a_descriptor_is_appended_to(root):
    Path("log").write_text("earlier ")
    with Path("log").open("a") as file:
        write_text(f"/dev/fd/{file.fileno()}", root, "rows")
    assert Path("log").read_text() == "earlier rows"


@pytest.mark.parametrize(
    ("path", "cause"), [("no/a", "no directory"), (".", "is a directory"), ("loop", "itself")]
)
def test_an_unwritable_path_is_named(root, path, cause):
    Path("loop").symlink_to("loop")
    with pytest.raises(UserError, match=cause):
        write_text(path, root, "rows", overwrite=True)


def test_a_file_that_appears_during_the_write_is_kept_and_no_other_is_written(root):
    paths = [Path("out/a"), Path("out/b")]
    with (
        pytest.raises(OutputExistsError),
        write_files(paths, root, "report", overwrite=False, create_parents=True),
    ):
        paths[1].write_text("mine")
    assert list_files("out") == ["b"]
    assert paths[1].read_text() == "mine"


def test_a_directory_export_removes_only_the_files_of_the_earlier_export(root):
    write_model("new/out", root, ["weights", "member/threshold"])
    write_model("new/out", root, ["weights", "card"])
    assert list_files("new/out") == ["card", "weights"]
    Path("new/out/notes").write_text("mine")
    with pytest.raises(OutputExistsError, match="notes"):
        write_model("new/out", root, ["weights"])
    write_model("new/out", root, ["weights"], overwrite=True)
    assert list_files("new/out") == ["notes", "weights"]
