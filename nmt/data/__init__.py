"""Corpora, tokenizers, the id cache and batches."""
