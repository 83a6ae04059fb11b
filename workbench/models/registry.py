"""The registry of models by name. A model's module is imported on first use."""

from __future__ import annotations

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from jobs.errors import make_choice_error
from workbench.models.options import Option, build_config, list_config_options

if TYPE_CHECKING:
    from workbench.models.contract import Config, Model

MODELS = {
    "ngram": "workbench.models.ngram.model:Ngram",
    "fasttext": "workbench.models.fasttext.model:FastText",
    "encoder": "workbench.models.neural.encoder:Encoder",
    "mlm": "workbench.models.neural.mlm:Mlm",
    "nb": "workbench.models.classical.models:NaiveBayes",
    "pa": "workbench.models.classical.models:PassiveAggressive",
    "svm": "workbench.models.classical.models:Svm",
    "voting": "workbench.models.ensembles:Voting",
    "stacking": "workbench.models.ensembles:Stacking",
    "bagging": "workbench.models.classical.models:Bagging",
    "boosting": "workbench.models.classical.models:Boosting",
    "lstm": "workbench.models.neural.lstm:Lstm",
    "encoder-cnn": "workbench.models.neural.pooled:EncoderCnn",
    "encoder-concat": "workbench.models.neural.pooled:EncoderConcat",
    "curvature": "workbench.models.detectors:Curvature",
    "graph-features": "workbench.models.graph_features.model:GraphFeatures",
    "graph-gnn": "workbench.models.graph_gnn.model:GraphGnn",
    "probe": "workbench.models.detectors:Probe",
    "length": "workbench.models.detectors:Length",
}


def list_model_names() -> list[str]:
    """Return the names of the registered models."""
    return list(MODELS)


def get_model_class(name: str) -> type[Model[Any]]:
    """Import and return the class of the model `name`. Raise `UserError` if it is unknown."""
    if name not in MODELS:
        raise make_choice_error("model", name, MODELS)
    model_type: type[Model[Any]] = resolve_name(MODELS[name])
    return model_type


def get_configured_class(name: str, config: Config) -> type[Model[Any]]:
    """Return the model's class, with threshold calibration if `config.fpr` is above 0."""
    from workbench.models.threshold import add_threshold

    return (
        add_threshold(get_model_class(name)) if getattr(config, "fpr", 0) else get_model_class(name)
    )


def get_summary(name: str) -> str:
    """Return the first line of the model's docstring."""
    return (get_model_class(name).__doc__ or "").strip().partition("\n")[0]


def list_options(name: str) -> list[Option]:
    """Return the options of the model `name`."""
    return list_config_options(get_model_class(name).config_type)


def build_model_config(name: str, options: Mapping[str, object]) -> Config:
    """Build the config of the model `name`. Raise `UserError` if `options` are invalid."""
    return build_config(get_model_class(name).config_type, name, options)
