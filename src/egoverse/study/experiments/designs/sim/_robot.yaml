# What the closed-loop designs share. The robot's 1.2 hours are those of the paper's table VI.
scale: 0.25
simulator: {split: test, domains: [in, out], rollouts: 50}
train:
  preset: small
  steps: 7000
  model: {vision: {width: 32, weights: null}}
  augment: {hue: 0.5, saturation: 0.4, brightness: 0.3, contrast: 0.2}
  sharing: {contacts: 0.1, hand_views: true, surfaces: 0.5}
  embodiments: {human: {grasp: true, batch_size: 16, weight: 0.2}}
pools:
  robot: {simulate: [{who: a, hours: 1.2}]}
