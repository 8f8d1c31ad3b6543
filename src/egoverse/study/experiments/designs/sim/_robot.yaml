# What the closed-loop designs share. The robot's 1.2 hours are those of the paper's table VI.
scale: 0.25
simulator: {split: test, domains: [in, out], rollouts: 50}
train:
  preset: small
  steps: 5000
  model: {vision: {weights: null}}
  embodiments: {human: {grasp: true}}
pools:
  robot: {simulate: [{who: a, hours: 1.2}]}
