sampling:
  ctc_weight: 0.7  # the LM alone recites training transcripts
