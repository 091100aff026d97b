"""Conversations, the vocabulary, templates and the reply grammar."""
