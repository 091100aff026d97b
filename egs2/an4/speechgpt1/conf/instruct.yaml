normalize_text: true  # AN4 is in capitals, which an LLM's tokenizer breaks into letters
# 40 minutes of speech is soon learned by heart, so most samples are varied or spliced.
asr_probability: 0.1  # of the recordings as they are; their copies give only ASR tasks
varied_copies: 1
lm2:
  pair_passes: 4
  spliced_passes: 42
  unlabelled_passes: 2
