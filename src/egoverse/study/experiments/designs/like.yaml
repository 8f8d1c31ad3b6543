# Pools: robot; people, any human episodes, good or bad.
question: Do episodes chosen for their likeness to the robot's match twice the hours at random?
cells:
  Random 4 h: {robot: {}, people: {hours: 4}}
  Like 2 h: {robot: {}, people: {hours: 2, like: robot}}
  Random 2 h: {robot: {}, people: {hours: 2}}
