# The connections between the speech layers and the LLM, which are all that trains through it.
max_steps: 16
batch_size: 4
warmup_steps: 4
optim_conf: {lr: 1.0e-3}
log_interval: 4
max_valid_size: 4
