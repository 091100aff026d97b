lm: unit_llm
model: speechgpt
epochs: 3
batch_size: 576
micro_batch_size: 6
warmup_share: 0.03
final_lr_ratio: 0
parallelism: fsdp
gradient_checkpointing: true
optim: adamw
optim_conf: {lr: 2.0e-5, weight_decay: 0}
