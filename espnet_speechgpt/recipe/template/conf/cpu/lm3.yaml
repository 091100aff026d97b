# LoRA on your dialogues, for a persona or a domain. It runs only if you have some.
model_conf: {rank: 8, alpha: 16}
max_steps: 100
batch_size: 4
warmup_steps: 10
optim_conf: {lr: 5.0e-4}
log_interval: 5
max_valid_size: 32
