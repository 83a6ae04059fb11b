"""Corpus statistics: words, sentences, readability, sentiment, grammar and perplexity."""
