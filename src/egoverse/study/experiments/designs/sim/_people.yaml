# What the diversity designs share.
scale: 0.125
train:
  preset: small
  steps: 2000
  model: {vision: {weights: null}}
  sharing: {contacts: 0.1}
  embodiments: {human: {grasp: true}}
