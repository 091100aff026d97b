# The speech input layers.
model_conf: {width: 128, layers: 8, dropout: 0.2, unit_dropout: 0.2}
max_steps: 2000
batch_size: 8
warmup_steps: 50
final_lr_ratio: 0.02
optim_conf: {lr: 3.0e-3, betas: [0.9, 0.98], weight_decay: 0.05}
log_interval: 250
