# Paper IV-E. Pools: robot; aligned, people at the robot's own table; diverse, people anywhere.
question: Does human data help the robot, and does diverse data need an aligned anchor?
cells:
  Robot only: {robot: {}}
  EV 8 h + ID 2 h: {robot: {}, diverse: {hours: 8}, aligned: {hours: 2}}
  EV 8 h: {robot: {}, diverse: {hours: 8}}
  ID 2 h: {robot: {}, aligned: {hours: 2}}
  EV 2 h + ID 2 h: {robot: {}, diverse: {hours: 2, labs: 1}, aligned: {hours: 2}}
  ID 1 h: {robot: {}, aligned: {hours: 1}}
