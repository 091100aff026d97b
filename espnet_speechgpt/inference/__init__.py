"""Decoding, and the SpeechGPT class that users call."""
