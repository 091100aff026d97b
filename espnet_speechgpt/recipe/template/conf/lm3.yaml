lm: unit_llm
lm_conf:
  lora: {rank: 8, alpha: 16, targets: [q_proj, k_proj, v_proj, o_proj]}
model: speechgpt
max_steps: 4200
batch_size: 16  # rows in one update
micro_batch_size: 4
warmup_steps: 100
optim: adamw
optim_conf: {lr: 2.0e-4}
