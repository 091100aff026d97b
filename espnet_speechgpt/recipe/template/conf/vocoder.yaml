# The paper's generator and discriminators. This size needs a GPU.
tts: unit_hifigan
tts_conf:
  generator_conf:
    head: hifigan
    head_conf: {channels: 512}
unit_embeddings: centroids
max_steps: 400000
batch_size: 16
valid_interval: 5000
checkpoint_interval: 5000
log_interval: 500
optim: adamw
optim_conf: {lr: 2.0e-4, betas: [0.8, 0.99]}
optim2: adamw
optim2_conf: {lr: 2.0e-4, betas: [0.8, 0.99]}
