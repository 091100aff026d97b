sampling:
  ctc_weight: 0.5  # the LM alone drops and repeats letters
  temperature: 0.3  # as does its speech, when it is drawn more freely
