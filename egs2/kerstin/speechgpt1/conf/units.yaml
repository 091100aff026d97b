encoder: openai/whisper-small
pin_encoder: true
min_frames: 50
layer: 6  # the units that the model says
num_units: 500
max_frames: 30000
listening: {layer: 12, num_units: 64, levels: 32, max_frames: 30000}
varied_copies: 1
