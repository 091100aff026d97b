encoder: facebook/wav2vec2-base-960h
layer: 6
num_units: 300
max_frames: 45000
