# The paper's generator at half its width and with one short residual block, warmed up on the mel
# loss before narrow discriminators join: on a CPU, a step with them costs four without.
tts: unit_hifigan
tts_conf:
  generator_conf:
    unit_width: 128
    voice_width: 32
    head: hifigan
    head_conf: {channels: 256, residual_kernels: [3], dilations: [1, 3]}
  discriminator_conf:
    scale_discriminator_params: {channels: 16, max_downsample_channels: 64, max_groups: 4}
    period_discriminator_params: {channels: 8, max_downsample_channels: 64}
  mel_conf: {n_fft: 512, hop_length: 128}
  segment_frames: 32
unit_embeddings: centroids
max_steps: 24000
mel_only_steps: 23950
batch_size: 8
warmup_steps: 50
valid_interval: 4000
checkpoint_interval: 1000
log_interval: 1000
optim: adamw
optim_conf: {lr: 2.0e-3, betas: [0.8, 0.99]}
optim2: adamw
optim2_conf: {lr: 1.0e-2, betas: [0.8, 0.99]}  # it joins when the rate has decayed to a twentieth
