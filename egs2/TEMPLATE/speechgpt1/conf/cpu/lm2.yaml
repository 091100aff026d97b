lm: unit_llm
model: speechgpt
model_conf: {unit_noise: 0.05, ctc_weight: 1.0}
max_steps: 2000
batch_size: 1
warmup_steps: 50
optim: adamw
optim_conf: {lr: 1.0e-3, betas: [0.9, 0.98]}
log_interval: 200
