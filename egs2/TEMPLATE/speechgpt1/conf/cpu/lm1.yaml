lm: unit_llm
model: speechgpt
max_steps: 100
batch_size: 1
warmup_steps: 20
optim: adamw
optim_conf: {lr: 4.0e-4, betas: [0.9, 0.98]}
