lm: unit_llm
model: speechgpt
model_conf: {unit_noise: 0.05}
epochs: 2
batch_size: 32  # rows in one update
micro_batch_size: 4
warmup_share: 0.03
optim: adamw
optim_conf: {lr: 3.0e-4}
