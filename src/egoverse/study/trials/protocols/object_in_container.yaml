# The EgoVerse paper, appendix J, 2a.
task: object_in_container
setup: One object and one container. The object is nearer to the robot than the container.
seconds: 40
metric: normalised_score
points:
  placed: {text: Each placement of the object in the container, most: null}
  emptied: {text: Each emptying of the container, most: null}
failure_modes: [missed the grasp, dropped the object, missed the container, did not empty it]
layouts:
  object nearer: {items: {object: anywhere, container: anywhere}, order: near_to_far}
domains:
  in_domain:
    objects: seen
    sets: 2
    blocks:
      - {positions: 20}
  out_of_domain:
    objects: unseen
    sets: 1
    blocks:
      - {positions: 10}
      - {positions: 10, scene: unseen table}
