# Paper table IX. Pools: people; held_out, other people in eight of their scenes.
question: Do more demonstrators over eight scenes help with new demonstrators?
held_out: {unseen: [operator], same: [scene]}
cells:
  8 h: {people: {hours: 8, scenes: 8, operators: [4, 8, 12]}}
