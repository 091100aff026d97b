"""The text-to-unit generator: a Transformer encoder-decoder from sentencepiece text to units."""
