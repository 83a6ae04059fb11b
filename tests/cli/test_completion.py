import pytest


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("da", "data"),
        ("data show f", "films"),
        ("data show films --split ", "train dev test"),
        ("label set films 3 ", "bad good odd"),
        ("eval ", "ngram-1"),
        ("jobs logs ", "ngram-1"),
        ("jobs cancel ", ""),
        ("train films --model enc", "encoder encoder-cnn encoder-concat"),
        ("train films --model ngram --set epo", "epochs="),
        ("data get wn", "wnut17"),
        ("study run sca", "scandinavian"),
        ("-w elsewhere eval ", ""),
    ],
)
def test_shell_completion_lists_commands_and_names(
    trained, run_cli, working_directory, monkeypatch, command_line, expected
):
    monkeypatch.setenv("_WORKBENCH_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"workbench {command_line}")
    monkeypatch.setenv("COMP_CWORD", str(len(command_line.split(" "))))
    status, output, _ = run_cli("")
    assert (status, output.split()) == (0, expected.split())
    assert not (working_directory / "elsewhere").exists()
