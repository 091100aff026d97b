encoder: facebook/wav2vec2-base-960h  # English; for another language, try openai/whisper-small
pin_encoder: true
min_frames: 50  # for a word spoken alone
layer: 6  # the units that the model says
num_units: 1000
max_frames: 45000
listening: {layer: 12, num_units: 256, levels: 4, max_frames: 30000}
varied_copies: 3
