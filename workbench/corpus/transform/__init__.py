"""Derive a new dataset by joining, filtering, rewriting and splitting an existing one."""

from workbench.corpus.transform.operations import compile_keyword_pattern
from workbench.corpus.transform.options import TransformOptions
from workbench.corpus.transform.pipeline import transform_dataset

__all__ = ["TransformOptions", "compile_keyword_pattern", "transform_dataset"]
