extends: [mixtures, sim/_robot]
pools:
  aligned: {simulate: [{hours: 2}]}
  diverse: {simulate: [{hours: 8, domain: diverse}]}
cells:
  # The simulator is one lab, so four of its sixteen scenes stand for a site.
  EV 2 h + ID 2 h: {diverse: {hours: 1.9, labs: null, scenes: 4}}
