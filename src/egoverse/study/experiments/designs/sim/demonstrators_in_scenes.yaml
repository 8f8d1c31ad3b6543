extends: [demonstrators_in_scenes, sim/_people]
pools:
  people:
    simulate:
      - {domain: diverse, scenes: &eight [1, 2, 3, 4, 5, 6, 7, 8], people: [4, 5, 6, 7], hours: 0.25}
      - {domain: diverse, scenes: *eight, people: [8, 9, 10, 11], hours: 0.125}
      - {domain: diverse, scenes: *eight, people: [12, 13, 14, 15], hours: 0.0834}
  held_out:
    simulate: [{split: test, domain: diverse, scenes: *eight, people: [24, 25, 26, 27], hours: 0.02}]
