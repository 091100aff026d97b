encoder: facebook/hubert-base-ls960  # any HuBERT, wav2vec2 or WavLM checkpoint
layer: 9
num_units: 500
max_frames: 500000  # that k-means sees, at 50 a second
