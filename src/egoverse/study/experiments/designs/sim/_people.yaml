# What the diversity designs share.
scale: 0.125
train:
  preset: small
  steps: 2000
  model: {vision: {weights: null}}
  embodiments: {human: {grasp: true}}
