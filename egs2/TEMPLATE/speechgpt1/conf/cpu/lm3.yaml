lm: unit_llm
lm_conf:
  lora: {rank: 16, alpha: 32}
model: speechgpt
model_conf: {unit_noise: 0.05}
max_steps: 120
batch_size: 1
warmup_steps: 20
optim: adamw
optim_conf: {lr: 3.0e-4}
