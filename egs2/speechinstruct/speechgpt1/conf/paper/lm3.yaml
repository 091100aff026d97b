lm: unit_llm
lm_conf:
  lora: {rank: 8, alpha: 16, targets: [q_proj, k_proj, v_proj, o_proj]}
model: speechgpt
max_steps: 4200
batch_size: 128
micro_batch_size: 2
warmup_share: 0.03
final_lr_ratio: 0
parallelism: fsdp
gradient_checkpointing: true
optim: adamw
optim_conf: {lr: 2.0e-4, weight_decay: 0}
