casual_probability: 0.3  # people type "what is two plus two"
reply_speakers: [ljspeech]  # one way to say each answer is quicker to learn than two
speaking: {means: recordings}
# Listening is the slowest thing to learn, so most of the passes are spoken questions.
lm2:
  pair_passes: 2
  dialogue_passes: {speech_to_speech: 2, speech_to_text: 6, text_to_speech: 1, text_to_text: 2}
lm3:
  dialogue_passes: {speech_to_speech: 2, speech_to_text: 1, text_to_speech: 1, text_to_text: 1}
  replay: 0.5
