extends: [scenes, sim/_people]
pools:
  people:
    simulate:
      - {domain: diverse, scenes: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16], hours: 1}
  held_out: {simulate: [{split: test, domain: unseen, hours: 0.8}]}
