def test_every_dev_score_is_shown_with_its_unseen_and_original_scores(run_cli, run_json, jsonl):
    rows = [(f"{word} film {index}", word) for index in range(30) for word in ("fine", "dull")]
    run_cli(f"data import {jsonl(rows[:40], 'a.jsonl')} --name films")
    run_cli(f"data import {jsonl(rows[30:], 'b.jsonl')} --name films --split dev")
    _, output, _ = run_cli("train films --model ngram")
    assert "On the 20 unseen rows: accuracy 1.0000. The other 10 repeat" in output

    run_cli("label set films 29 fine --split dev")
    for command in ("eval ngram-1 films", "runs show ngram-1"):
        _, output, _ = run_cli(command)
        assert "unseen rows: accuracy 0.9500" in output
        assert "original labels: accuracy 1.0000" in output
    header, line = run_cli("runs list")[1].splitlines()
    assert header.split()[-3:] == ["dev", "unseen", "original"]
    assert line.split()[-3:] == ["0.9667", "0.9500", "1.0000"]
    (listed,) = run_json("runs list")
    scores = run_json("eval ngram-1 films")
    assert listed["seen_in_training"] == scores["seen_in_training"] == 10
    assert listed["unseen_metrics"] == scores["unseen"]["metrics"]
    assert listed["original_metrics"] == scores["original"]["metrics"]
