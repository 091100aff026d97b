lm: unit_llm
model: speechgpt
max_steps: 4000
batch_size: 1536
micro_batch_size: 6
warmup_share: 0.03
final_lr_ratio: 0
parallelism: fsdp
gradient_checkpointing: true
optim: adamw
optim_conf: {lr: 2.0e-4, weight_decay: 0}
