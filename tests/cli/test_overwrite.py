import json

import pytest

# Each command, with the file that it writes in the directory {}.
COMMANDS = [
    ("data export films {}/a.csv", "a.csv"),
    ("label export-log films {}/a.jsonl", "a.jsonl"),
    ("jobs curves ngram-1 {}/a.csv", "a.csv"),
    ("kg show g --entity Norway --export {}/a.dot", "a.dot"),
    ("compare ngram-1 other --out {}", "report.json"),
    ("predict ngram-1 rows.txt --out {}/a.jsonl", "a.jsonl"),
    ("runs export ngram-1 {}", "README.md"),
    ("study new scandinavian {}/a.toml", "a.toml"),
    ("backup {}/a.tar", "a.tar"),
]


@pytest.mark.parametrize(("command", "name"), COMMANDS)
def test_a_command_replaces_a_file_only_with_overwrite(
    trained, working_directory, jsonl, run_cli, command, name
):
    trained.dataset("films").correct(0, "good")
    trained.import_run(jsonl([{"label": "good"}] * 15), "films", "other")
    (working_directory / "g.tsv").write_text("Norway\tcapital\tOslo\n")
    trained.import_graph("g.tsv", "g")
    (working_directory / "rows.txt").write_text("a fine film\n")
    (working_directory / "out").mkdir()
    path = working_directory / "out" / name
    path.write_text("mine")

    status, _, errors = run_cli(command.format("out"))
    assert status == 1 and "--overwrite" in errors
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "mine"

    assert run_cli(command.format("out") + " --overwrite")[0] == 0
    assert path.read_bytes() != b"mine"
    needs_overwrite = command.startswith(("backup", "study new"))
    assert run_cli(command.format("out"))[0] == int(needs_overwrite)

    status, _, errors = run_cli(command.format(".workbench/corrections/films") + " --overwrite")
    assert status == 1 and "inside the workspace" in errors


@pytest.mark.parametrize(
    ("command", "line_count"), [("data export films", 120), ("label export-log films", 1)]
)
def test_standard_output_receives_only_the_data(trained, run_cli, command, line_count):
    trained.dataset("films").correct(0, "good")
    status, output, _ = run_cli(f"{command} /dev/stdout")
    assert status == 0
    assert len([json.loads(line) for line in output.splitlines()]) == line_count
