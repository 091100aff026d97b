"""Why a message got no speech. These phrases are counted."""

EMPTY = "empty"
RUNAWAY = "runaway"
TOO_LONG = "far longer than any text in training"
UNKNOWN_CHARACTERS = "with characters unseen in training"
