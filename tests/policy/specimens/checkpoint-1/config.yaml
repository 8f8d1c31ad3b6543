preset: small
data: episodes
dataset:
  batch_size: 4
  weight: 1.0
  groups: []
  source: null
  filters: {}
  mode: total
  valid_ratio: 0.2
  percent: 0.1
  split_by: episode
  holdout: null
  window_s: null
  rotation: 6d
  grasp: false
  fingertips: null
  frame: camera
  cameras: null
  cache: false
embodiments:
  human:
    batch_size: 4
    weight: 1.0
    groups: []
    source: null
    filters: {}
    mode: train
    valid_ratio: 0.2
    percent: 0.1
    split_by: episode
    holdout:
      scene: b
    window_s: null
    rotation: 6d
    grasp: false
    fingertips: null
    frame: camera
    cameras: null
    cache: false
  eva:
    batch_size: 4
    weight: 1.0
    groups: []
    source: null
    filters: {}
    mode: total
    valid_ratio: 0.2
    percent: 0.1
    split_by: episode
    holdout: null
    window_s: null
    rotation: 6d
    grasp: false
    fingertips: null
    frame: camera
    cameras: null
    cache: false
model:
  image_size: 16
  chunk_steps: 2
  relative: true
  heads: shared
  dropout: 0.0
  vision:
    stages: 1
    blocks: 1
    width: 4
    max_pool: false
    weights: null
  stem:
    image_queries: 1
    state_queries: 1
    heads: 1
    head_width: 4
    keypoints: true
  trunk:
    width: 4
    heads: 1
    blocks: 1
    mlp_width: 4
    context_tokens: 1
    drop_path: 0.0
  decoder:
    width: 4
    heads: 1
    blocks: 1
    mlp_width: 4
    mlp_layers: 1
    steps_per_token: 1
    output: actions
    loss: absolute
    last_step_weight: 0.02
    time_bias: 8.0
    noise_draws: 1
    euler_steps: 2
  language:
    encoder: null
    annotation_dropout: 0.5
augment:
  crop: 0.02
  brightness: 0.1
  contrast: 0.1
  saturation: 0.1
  hue: 0.02
sharing:
  contacts: 0.0
  hand_views: false
  surfaces: 0.0
optimizer:
  learning_rate: 0.002
  betas:
  - 0.9
  - 0.98
  weight_decay: 0.01
  warmup_steps: 2
  schedule: cosine
  final_share: 0.02
  clip_norm: 1.0
  average: 0.99
init: null
freeze: []
steps: 20
minutes: null
seed: 0
precision: fp32
compile: null
workers: null
log_every: 10
save_minutes: 2.0
validate_every: 500
wandb: null
