lm: unit_llm
lm_conf:
  lora: {rank: 16, alpha: 32}
model: speechgpt
epochs: 3
batch_size: 8  # rows in one update
micro_batch_size: 2
warmup_share: 0.03
optim: adamw
optim_conf: {lr: 2.0e-4}
