"""GPU MODE's problems: a folder with `task.yml`, and a submission that defines `custom_kernel`."""
