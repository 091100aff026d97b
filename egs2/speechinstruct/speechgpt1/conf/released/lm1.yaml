lm: unit_llm
model: speechgpt
epochs: 3
batch_size: 192
micro_batch_size: 3
decay: linear
final_lr_ratio: 0
parallelism: fsdp
gradient_checkpointing: true
optim: adamw
optim_conf: {lr: 5.0e-5, weight_decay: 0}
