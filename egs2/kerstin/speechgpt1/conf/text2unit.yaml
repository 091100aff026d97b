# The speech output layers, which German's regular spelling lets be small.
model_conf: {width: 192, spelling_layers: 3, expansion: 2}
max_steps: 1500
batch_size: 8
warmup_steps: 50
final_lr_ratio: 0.02
optim_conf: {lr: 3.0e-3, betas: [0.9, 0.98], weight_decay: 0.05}
log_interval: 250
