# Each preset lists where it departs from the defaults in config.py, which are the paper's.
paper: {}

small:
  steps: 1500
  save_minutes: 2
  validate_every: 500
  dataset: {cache: true, batch_size: 32}
  model:
    image_size: 64
    chunk_steps: 20
    relative: true
    dropout: 0
    vision: {stages: 2, blocks: 1, width: 16, max_pool: false}
    stem: {image_queries: 4, state_queries: 1, heads: 4, head_width: 16, keypoints: true}
    trunk: {width: 64, heads: 4, blocks: 2, mlp_width: 192, context_tokens: 4, drop_path: 0}
    decoder:
      width: 128
      blocks: 2
      mlp_width: 256
      mlp_layers: 1
      steps_per_token: 10
      output: actions
      loss: absolute
      last_step_weight: 0.02
      time_bias: 8
      euler_steps: 2
  augment: {crop: 0.02, hue: 0.02}
  optimizer:
    learning_rate: 0.002
    betas: [0.9, 0.98]
    weight_decay: 0.01
    warmup_steps: 50
    final_share: 0.02
    average: 0.99
