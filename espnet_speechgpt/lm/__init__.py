"""The LLM-backed unit language model, its token store and its loss."""
