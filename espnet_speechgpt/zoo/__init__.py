"""The self-contained model folder, its pack, and sharing it."""
