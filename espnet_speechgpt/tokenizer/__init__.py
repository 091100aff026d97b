"""Speech tokenizers, which turn audio into discrete units, and the unit dumps that they make."""
