"""ESPnet tasks. Importing these takes seconds, so inference never does."""
