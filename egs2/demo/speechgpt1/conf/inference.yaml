voice: ljspeech
sampling: {ctc_weight: 0.3}  # the LM alone hears a new wording as one that it knows
examples:
  - What is the capital of France?
  - And Spain?
  - Tell me about Japan.
  - What comes after Monday?
  - And after that?
  - Tell me a story.
