"""The model providers, and what they share: retries, prices and embeddings."""
