"""Decoding, the tasks that are built on it, and the SpeechGPT class that users call."""
