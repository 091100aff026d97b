"""Running a backbone with a KV cache: embeddings in, hidden states out, and nothing of speech."""
