# Paper table X. Pools: people; held_out, other people in other scenes.
question: At a fixed budget, do more scenes or more demonstrators help more?
held_out: {unseen: [operator, scene]}
cells:
  4 h: {people: {hours: 4, scenes: [4, 5, 6, 7, 8], operators: [4, 8]}}
