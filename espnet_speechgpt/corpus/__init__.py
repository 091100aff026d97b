"""Audio, text and Kaldi data directories. `layouts` has one small reader for each corpus."""
