code: null  # such as en or hi. Without it, no number is spelled out, and Whisper guesses
metrics: [wer, cer]  # only cer means anything where words have no spaces between them
normalizer:  # for scoring, and for text-to-unit
  replace: {}  # regular expression: replacement
  lowercase: true
  drop_punctuation: true
wordings: null  # a file with the lists `asr` and `tts`; null takes the English ones
system: null  # a system prompt in place of the template's
