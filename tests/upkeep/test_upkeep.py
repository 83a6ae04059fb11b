import grp
import os
import shutil
import subprocess
import sys
import tarfile
from types import SimpleNamespace

import pytest

from workbench import UserError, Workspace
from workbench.upkeep import backup, disk, doctor, sharing


def create_file(root, name):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text("1234")
    return root / name


def test_disk_usage_items_sum_to_the_total(trained):
    items = trained.disk()
    assert (items[0].kind, items[0].name) == ("run", "ngram-1")
    assert sum(item.bytes for item in items) == sum(
        map(disk.get_disk_size, trained.root.glob("*/"))
    )


def test_cleaning_keeps_corrections_and_all_that_runs_need(trained, jsonl, monkeypatch):
    root = trained.root
    trained.dataset("films").correct(0, "good")
    trained.queue.pause()
    cancelled_run = trained.train("films", "ngram", name="stopped")
    trained.queue.cancel(cancelled_run.job_id)
    trained.delete_dataset("films")
    needed = ["runs/stopped/checkpoints/c", "generations/g/.draft-x", "corrections/films/.draft-x"]
    kept = {
        *root.rglob("*.npy"),
        *root.rglob("*.jsonl"),
        *(create_file(root, name) for name in needed),
    }
    unused = ["datasets/x/a", "runs/x/a", "steps/x/a", "runs/ngram-1/checkpoints/c", "cache/a"]
    unused = [create_file(root, name) for name in unused]
    recent = [create_file(root, name) for name in ("imports/x/a", "runs/ngram-1/.draft-x")]
    assert sum(item.bytes for item in trained.clean(dry_run=True)) == 20
    assert len(trained.clean()) == 5
    assert all(path.exists() for path in [*kept, *recent]) and not any(
        path.exists() for path in unused
    )
    monkeypatch.setattr(disk, "STALE_SECONDS", -1)
    assert len(trained.clean(failed=True)) == 3
    assert [run.name for run in trained.runs()] == ["ngram-1"]
    assert {job.name for job in trained.jobs()} == {"ngram-1"}
    assert trained.run("ngram-1").predict(["a fine film"])[0]["labels"] == ["good"]


@pytest.mark.parametrize("name", ["all.tar", "all.tar.gz"])
def test_a_backup_restores_whole_and_starts_no_job(trained, working_directory, name):
    trained.dataset("films").correct(0, "odd")
    trained.queue.pause()
    trained.train("films", "ngram", name="cache")
    trained.back_up(name)
    assert (working_directory / name).stat().st_mode & 0o077 == 0
    with pytest.raises(UserError, match="in use"):
        backup.restore_backup(working_directory / name, trained.root)
    backup.restore_backup(working_directory / name, working_directory / "new")
    restored = Workspace.open("new")
    assert restored.dataset("films").split().row(0).labels == ("odd",)
    assert restored.run("ngram-1").predict(["a dull film"])[0]["labels"] == ["bad"]
    assert restored.run("cache").job.state == "interrupted"
    assert restored.run("cache").directory.spec.name == "cache"


def test_a_backup_includes_symlinked_directories(trained, working_directory):
    (trained.root / "runs").rename(working_directory / "scratch")
    (trained.root / "runs").symlink_to(working_directory / "scratch")
    (working_directory / "scratch/loop").symlink_to(trained.root)
    trained.back_up("all.tar")
    backup.restore_backup(working_directory / "all.tar", working_directory / "new")
    assert not (working_directory / "new/runs").is_symlink()
    assert Workspace.open("new").run("ngram-1").predict(["a dull film"])[0]["labels"] == ["bad"]


def test_cleaning_removes_a_symlink_and_keeps_its_target(trained, working_directory):
    kept = create_file(working_directory, "scratch/a")
    (trained.root / "cache").symlink_to(kept.parent)
    trained.clean()
    assert kept.exists() and not (trained.root / "cache").is_symlink()


def test_disk_use_and_the_list_of_studies_import_no_reports_and_no_steps():
    script = "import sys, workbench.upkeep.disk; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "workbench.studies.study" in module_names
    assert not {"scipy", "workbench.comparison", "workbench.studies.steps.fitting"} & set(
        module_names
    )


def test_a_damaged_or_foreign_archive_leaves_nothing(trained, working_directory):
    trained.back_up("all.tar.gz")
    (working_directory / "truncated.tgz").write_bytes(
        (working_directory / "all.tar.gz").read_bytes()[:5000]
    )
    with tarfile.open("other.tar", "w") as archive:
        archive.add("truncated.tgz")
    for name, cause in [("truncated.tgz", "damaged"), ("other.tar", "not a backup")]:
        with pytest.raises(UserError, match=cause):
            backup.restore_backup(working_directory / name, working_directory / "new")
    assert not list(working_directory.glob("*new"))


def test_the_doctor_reports_each_corruption_with_a_remedy(trained, monkeypatch):
    monkeypatch.setattr(doctor, "TORCH_PROBE_SCRIPT", "print('[null, 0]')")

    def get_problems():
        findings = doctor.run_diagnostics(trained.root)
        return " ".join(
            f"{finding.found} {finding.remedy}"
            for finding in findings
            if finding.remedy and finding.topic == "workspace"
        )

    assert not get_problems()
    (trained.dataset("films").split("dev").parts[0].directory / "source.arrow").write_text("x")
    (trained.root / "runs/ngram-1/run.json").unlink()
    assert "films/dev cannot be read" in get_problems() and "runs again ngram-1" in get_problems()
    create_file(trained.root, "corrections/films/a.jsonl").write_text("{\n")
    assert "a.jsonl, line 1" in get_problems()
    (trained.root / "jobs.db").write_text("x" * 5000)
    assert "jobs.db is damaged" in get_problems()
    (trained.root / "jobs.db").unlink()


def test_new_files_in_a_shared_workspace_have_group_permissions(trained):
    previous_umask = os.umask(0o077)
    try:
        sharing.share_workspace(trained.root, grp.getgrgid(os.getgid()).gr_name)
        workspace = Workspace.open()
        workspace.dataset("films").correct(0, "odd")
        workspace.train("films", "ngram").wait()
    finally:
        os.umask(previous_umask)
    for path in trained.root.rglob("*"):
        expected_mode = 0o070 if path.is_dir() else 0o060 if path.suffix == ".db" else 0o040
        assert path.stat().st_mode & expected_mode == expected_mode, path


def test_a_backup_that_would_fill_the_disk_is_refused(trained, working_directory, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2048))
    with pytest.raises(UserError, match=r"has 2\.0 KB free"):
        trained.back_up("all.tar")
    assert not list(working_directory.glob("*all.tar"))
