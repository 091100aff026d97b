encoder: facebook/wav2vec2-base-960h
layer: 6
num_units: 1000
max_frames: 100000
