# The base Transformer. This size needs a GPU.
pairs: {num_pieces: 1000}
max_steps: 100000
batch_size: 64
micro_batch_size: 32
warmup_steps: 4000
valid_interval: 2000
checkpoint_interval: 2000
log_interval: 500
optim: adamw
optim_conf: {lr: 5.0e-4, betas: [0.9, 0.98]}
