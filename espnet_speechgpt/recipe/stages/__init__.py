"""A module for each stage: what its results are made from, their version, and the work.

A result's function returns it without making it, and imports no torch, so that a rerun and
`--dry_run` are quick. Raise a `VERSION` with any change that gives other bytes from the same
inputs: whatever is made from that result is then made again too.
"""
