from jobs import environment


def test_a_restored_environment_has_only_the_submitters_own_credentials(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "unchanged-token")
    monkeypatch.setenv("WORKBENCH_API_KEY", "key-of-one-endpoint")
    settings = environment.get_storable_variables()
    assert "key-of-one-endpoint" not in str(settings)

    monkeypatch.setenv("WORKBENCH_API_KEY", "key-of-another-endpoint")
    variables = environment.restore_variables(settings)
    assert variables["HF_TOKEN"] == "unchanged-token" and "WORKBENCH_API_KEY" not in variables
