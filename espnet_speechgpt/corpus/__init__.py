"""Audio, text and Kaldi data directories, with one small module per corpus."""
