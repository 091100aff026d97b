asr_probability: 0.5
normalize_text: true  # two of the three corpora are in capitals
speaking: {word_limit: 35, beam: 5}
lm2:
  dialogue_passes: {text_to_text: 0}
lm3:
  replay: 0
