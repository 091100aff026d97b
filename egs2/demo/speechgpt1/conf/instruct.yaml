casual_probability: 0.3  # people type "what is two plus two"
reply_speakers: [ljspeech]  # one way to say each answer is quicker to learn than two
reply_format: interleaved
speaking: {means: recordings}
# The dialogue set asks everything 20 times, so 0.05 of a pass asks it about once.
# Listening is the slowest thing to learn, so most of the passes are spoken questions.
lm2:
  pair_passes: 2.5
  dialogue_passes:
    {speech_to_speech: 0.1, speech_to_text: 0.4, text_to_speech: 0.05, text_to_text: 0.25}
lm3:
  dialogue_passes:
    {speech_to_speech: 0.05, speech_to_text: 0.025, text_to_speech: 0.025, text_to_text: 0.05}
  replay: 0.5
