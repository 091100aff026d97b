"""One reader for each way that a corpus is laid out. `folder` takes what no other recognizes."""
