"""Decoding test sets, judging speech and scoring."""
