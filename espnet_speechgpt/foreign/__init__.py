"""Other toolkits' formats: what `speechgpt import` reads, and `speechgpt export` writes."""
