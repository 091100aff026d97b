asr_probability: 0.7
normalize_text: true  # AN4 is in capitals, which an LLM's tokenizer breaks into letters
lm2:
  pair_passes: 30  # a new draw of task and wording for every pass
