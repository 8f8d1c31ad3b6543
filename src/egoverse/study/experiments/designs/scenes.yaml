# Paper table XI. Pools: people; held_out, other people in other scenes.
question: Do more scenes, or more data in each, help in a new scene?
held_out: {unseen: [operator, scene]}
cells:
  People: {people: {scenes: [1, 2, 4, 8, 16], hours_per_scene: [0.0625, 0.125, 0.25, 0.5, 1]}}
