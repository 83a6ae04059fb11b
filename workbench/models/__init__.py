"""The model contract, the registry of models, and their implementations.

Each subpackage holds a model or a family of models, except `languages`, which holds options that
`ngram` and `encoder` share.
"""
