# The EgoVerse paper, appendix J, 2c.
task: bag_grocery
setup: A bag to the robot's left. Three objects to its right, from left to right as listed.
metric: normalised_score
points:
  opened: {text: Opening the bag}
  bagged: {text: "Each object placed, only if in left-to-right order inside the bag", most: 3}
failure_modes: [did not open the bag, missed the grasp, dropped an object, missed the bag, wrong order]
objects_per_set: 3
layouts:
  bag on left:
    items: {bag: left, first: right, second: right, third: right}
    order: left_to_right
domains:
  in_domain:
    objects: seen
    blocks:
      - {positions: 20}
  out_of_domain:
    objects: unseen  # the appendix names no list; section IV-D has unseen objects
    sets: 2
    blocks:
      - {positions: 10}
      - {positions: 10, scene: unseen scene}
