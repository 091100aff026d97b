encoder: facebook/wav2vec2-base-960h
layer: 7
num_units: 400
max_frames: 50000
