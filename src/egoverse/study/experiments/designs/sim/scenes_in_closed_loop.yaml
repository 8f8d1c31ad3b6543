extends: sim/_robot
question: At a fixed budget, do more of people's scenes help the robot?
pools:
  people:
    simulate:
      - {domain: diverse, scenes: [1, 2, 3], hours: 2}
      - {domain: diverse, scenes: [4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16], hours: 0.125}
cells:
  2 h: {robot: {}, people: {hours: 2, scenes: [1, 16]}}
