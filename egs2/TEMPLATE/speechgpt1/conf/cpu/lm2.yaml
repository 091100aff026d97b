lm: unit_llm
model: speechgpt
model_conf: {unit_noise: 0.1, ctc_weight: 1.0}
max_steps: 8000
batch_size: 1
warmup_steps: 50
optim: adamw
optim_conf: {lr: 4.0e-4, betas: [0.9, 0.98]}
embedding_lr_ratio: 12
log_interval: 500
valid_interval: 2000
