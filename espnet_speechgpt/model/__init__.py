"""SpeechLM, its objective, its weights on disk, and the token rows that it trains on."""
