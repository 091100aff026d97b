speaking:
  means: null  # text2unit; or `recordings`, or `tts` with piper_voices or commands
casual_probability: 0.3
varied_copies: 1
# A model this small must see the dialogues in stage 2, where all its weights train.
lm2:
  pair_passes: 2
  spliced_passes: 4
  dialogue_passes: {speech_to_speech: 2, speech_to_text: 4, text_to_speech: 1, text_to_text: 2}
