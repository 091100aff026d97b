lm: unit_llm
model: speechgpt
model_conf: {unit_noise: 0.2, ctc_weight: 1.5}  # 40 minutes of speech is soon learned by heart
max_steps: 2000
batch_size: 4
warmup_steps: 50
final_lr_ratio: 0.02
optim: adamw
optim_conf: {lr: 1.0e-3, betas: [0.9, 0.98], weight_decay: 0.1}
log_interval: 200
valid_interval: 400
