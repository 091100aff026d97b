"""The step loop, its checkpoints and its batches."""
