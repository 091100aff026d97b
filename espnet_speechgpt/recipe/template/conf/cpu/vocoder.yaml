# A light head, trained on the mel loss alone.
tts: unit_hifigan
tts_conf:
  generator_conf:
    unit_width: 96
    voice_width: 32
    duration_channels: 32  # only resynthesis uses it
    head: istft
    head_conf: {channels: 192, layers: 4}
  discriminator_conf:
    scales: 2
    scale_discriminator_params: {channels: 16, max_downsample_channels: 64, max_groups: 4}
    periods: [2, 3, 5]
    period_discriminator_params: {channels: 8, max_downsample_channels: 64}
  mel_conf: {n_fft: 512, hop_length: 128}
  segment_frames: 48
unit_embeddings: centroids
max_steps: 4000
mel_only_steps: 4000
batch_size: 12
warmup_steps: 50
final_lr_ratio: 0.02
valid_interval: 2000
max_valid_size: 48
checkpoint_interval: 1000
log_interval: 200
optim: adamw
optim_conf: {lr: 3.0e-3, betas: [0.8, 0.99]}
