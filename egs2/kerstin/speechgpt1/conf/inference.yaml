sampling: {ctc_weight: 0.7}  # the LLM knows little German, so it has less say in a transcript
examples:
  - Was ist die Hauptstadt von Frankreich?
  - Welche Farbe hat der Himmel?
