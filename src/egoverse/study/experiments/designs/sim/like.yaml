extends: [like, sim/_robot]
pools:
  people:  # a third of it is on task and well tracked
    simulate:
      - {hours: 0.5}
      - {domain: diverse, hours: 2.5}
      - {domain: diverse, hours: 3, tracker: poor}
      - {domain: diverse, hours: 2, task: pick_named}
      - {domain: diverse, hours: 1, task: cup_on_saucer}
