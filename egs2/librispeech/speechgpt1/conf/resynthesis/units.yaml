encoder: facebook/wav2vec2-base-960h
layer: 6
num_units: 2500
max_frames: 150000
