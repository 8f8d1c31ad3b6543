# Paper table VIII. Pools: people; held_out, another person in one of their scenes.
question: Do more demonstrators in one scene help with a new demonstrator?
held_out: {unseen: [operator], same: [scene]}
cells:
  2 h: {people: {hours: 2, scenes: 1, operators: [1, 2, 4, 8, 16]}}
