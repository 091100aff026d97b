lm: unit_llm
model: speechgpt
max_steps: 900
batch_size: 32  # rows in one update
micro_batch_size: 4
warmup_steps: 100
optim: adamw
optim_conf: {lr: 2.0e-4}
