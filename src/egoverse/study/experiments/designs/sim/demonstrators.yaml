extends: [demonstrators, sim/_people]
pools:
  people:
    simulate:
      - {domain: diverse, scenes: [1], people: [4, 5, 6], hours: 2}
      - {domain: diverse, scenes: [1], people: [7], hours: 0.5}
      - {domain: diverse, scenes: [1], people: [8, 9, 10, 11], hours: 0.25}
      - {domain: diverse, scenes: [1], people: [12, 13, 14, 15, 16, 17, 18, 19], hours: 0.125}
  held_out:
    simulate: [{split: test, domain: diverse, scenes: [1], people: [24, 25, 26, 27], hours: 0.125}]
