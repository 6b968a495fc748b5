"""Embedding tables that stay on the servers, and travel by row; see docs/embeddings.md."""
