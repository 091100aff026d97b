# The speech output layers.
model_conf: {lexicon_words: 8}
max_steps: 2400
batch_size: 8
warmup_steps: 100
final_lr_ratio: 0.02
optim_conf: {lr: 3.0e-3, betas: [0.9, 0.98], weight_decay: 0.05}
log_interval: 100
valid_interval: 800
checkpoint_interval: 1000
