encoder: facebook/wav2vec2-base-960h
layer: 6
num_units: 250
max_frames: 35000
precision: auto
