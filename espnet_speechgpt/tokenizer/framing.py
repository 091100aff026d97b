"""How wav2vec2 cuts audio into frames. Every encoder that k-means runs on is held to the same."""

SAMPLE_RATE = 16000
FRAME_SHIFT, FRAME_LENGTH = 320, 400  # samples


def count_frames(samples: int) -> int:
    return (samples - FRAME_LENGTH) // FRAME_SHIFT + 1
