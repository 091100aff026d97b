lm: unit_llm
model: speechgpt
epochs: 2
batch_size: 16  # rows in one update
micro_batch_size: 2
warmup_share: 0.03
optim: adamw
optim_conf: {lr: 3.0e-4}
