extends: sim/mixtures
question: Does human data help robot B too?
pools:
  robot: {simulate: [{who: b, hours: 1.2}]}
cells: {EV 8 h: null, ID 2 h: null, EV 2 h + ID 2 h: null, ID 1 h: null}
