# The EgoVerse paper, appendix J, 2b.
task: cup_on_saucer
setup: A cup on one side of the workspace, and a saucer on the other.
metric: success_rate
points:
  picked_up: {text: Rotating the cup and picking it up}
  handed_over: {text: The handover}
  placed: {text: Placing the cup on the saucer}
success: [placed]
failure_modes: [missed the grasp, failed the handover, dropped the cup, missed the saucer]
rotation_deg: {within: 30}
layouts:
  cup on left: {items: {cup: left, saucer: right}}
  cup on right: {items: {cup: right, saucer: left}}
domains:
  in_domain:
    objects: seen
    blocks:
      - {positions: 10, layout: cup on left}
      - {positions: 10, layout: cup on right}
  out_of_domain:
    objects: seen  # as the appendix has it
    blocks:
      - {positions: 5, layout: cup on left}
      - {positions: 5, layout: cup on right}
      - {positions: 5, layout: cup on left, scene: unseen table}
      - {positions: 5, layout: cup on right, scene: unseen table}
