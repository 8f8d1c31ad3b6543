extends: [scenes_and_demonstrators, sim/_people]
pools:
  people:
    simulate:
      - {domain: diverse, scenes: &eight [1, 2, 3, 4, 5, 6, 7, 8], people: [4, 5, 6, 7], hours: 0.25}
      - {domain: diverse, scenes: *eight, people: [8, 9, 10, 11], hours: 0.125}
  held_out: {simulate: [{split: test, domain: unseen, hours: 0.8}]}
