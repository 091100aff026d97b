encoder: facebook/wav2vec2-base-960h
layer: 9
num_units: 200
max_frames: 50000
