"""Speech to discrete units: the encoder, the codebook and unit dumps."""
