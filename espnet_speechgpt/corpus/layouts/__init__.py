"""One reader for each way that a corpus is laid out. Each has `recognizes` and `read`."""
