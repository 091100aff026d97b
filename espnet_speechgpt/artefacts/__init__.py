"""Fingerprints, stage records and whole-or-absent writes."""
