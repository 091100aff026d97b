asr_probability: 0.5
lm2:
  text_data: []  # text-only dialogue sets to mix in
lm3:
  replay: 0.5  # ASR and TTS samples for each chain sample
