judge: {model: openai/whisper-small}
counts: {synthesize: 30, recordings: 30, resynthesize: 0}
