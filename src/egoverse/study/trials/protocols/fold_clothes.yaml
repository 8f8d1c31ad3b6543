# The EgoVerse paper, appendix J, 2d.
task: fold_clothes
setup: A T-shirt lies horizontally, with its collar to the robot's right.
metric: success_rate
points:
  bottom_sleeves: {text: The bottom-sleeves fold}
  top_sleeves: {text: The top-sleeves fold}
  in_half: {text: Folding the shirt in half}
success: [bottom_sleeves, top_sleeves, in_half]
failure_modes: [missed the grasp, lost the cloth, crumpled the shirt]
rotation_deg: {one_of: [0, 30, -30]}
layouts:
  flat: {items: {shirt: anywhere}}
domains:
  in_domain:
    objects: seen
    sets: 2
    crossed: true
    blocks:
      - {positions: 10}
  out_of_domain:
    objects: unseen
    sets: 1
    blocks:
      - {positions: 10}
      - {positions: 10, scene: unseen scene}
