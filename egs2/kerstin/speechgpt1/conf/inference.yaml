sampling: {ctc_weight: 0.6}  # chosen on the validation set
examples:
  - Was ist die Hauptstadt von Frankreich?
  - Welche Farbe hat der Himmel?
