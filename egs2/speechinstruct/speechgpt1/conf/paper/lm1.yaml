lm: unit_llm
model: speechgpt
max_steps: 900
batch_size: 768
micro_batch_size: 3
warmup_share: 0.03
final_lr_ratio: 0
parallelism: fsdp
gradient_checkpointing: true
optim: adamw
optim_conf: {lr: 2.0e-4, weight_decay: 0}
