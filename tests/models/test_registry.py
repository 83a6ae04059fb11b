import pytest

from jobs.errors import UserError
from workbench.models import registry


def test_an_unknown_model_lists_the_choices():
    with pytest.raises(UserError, match=r"'ngrams'.*ngram, fasttext"):
        registry.get_model_class("ngrams")


def test_values_are_parsed_from_strings():
    config = registry.build_model_config(
        "ngram", {"epochs": "7", "lr": "1e-1", "lowercase": "false"}
    )
    assert (config.epochs, config.lr, config.lowercase) == (7, 0.1, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": "2"}, r"'epoch'.*epochs"),
        ({"epochs": "many"}, r"epochs.*'many'.*whole number.*at least 1"),
        ({"epochs": "0"}, r"epochs.*'0'.*at least 1"),
        ({"lr": "nan"}, r"lr.*'nan'.*above 0"),
        ({"fpr": "5"}, r"fpr.*'5'.*at least 0 and below 1"),
        ({"lowercase": "maybe"}, r"lowercase.*'maybe'.*true, false"),
        ({"min_chars": "4", "max_chars": "3"}, r"min_chars=4.*max_chars=3"),
    ],
)
def test_an_invalid_option_error_names_the_option_and_allowed_values(options, message):
    with pytest.raises(UserError, match=message):
        registry.build_model_config("ngram", options)


@pytest.mark.parametrize("name", registry.list_model_names())
def test_defaults_round_trip_through_strings(name):
    defaults = {option.key: option.default_text for option in registry.list_options(name)}
    assert registry.build_model_config(name, defaults) == registry.build_model_config(name, {})


@pytest.mark.parametrize("name", registry.list_model_names())
def test_every_base_model_is_declared_for_prefetching_to_offline_nodes(name):
    base_options = {
        option.key: f"some/{option.key}"
        for option in registry.list_options(name)
        if option.key.endswith("base")
    }
    assert registry.build_model_config(name, base_options).base_models == list(
        base_options.values()
    )


def test_a_model_that_trains_from_scratch_has_no_base_models():
    assert registry.build_model_config("lstm", {}).base_models == []
