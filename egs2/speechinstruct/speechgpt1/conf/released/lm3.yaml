lm: unit_llm
lm_conf:
  lora: {rank: 8, alpha: 16, dropout: 0.05, targets: [q_proj, v_proj]}
  base_bits: 8
model: speechgpt
epochs: 300
batch_size: 384
micro_batch_size: 2
warmup_share: 0.03
final_lr_ratio: 0
gradient_checkpointing: true
optim: adamw
optim_conf: {lr: 2.0e-5, weight_decay: 0}
