"""Where results go besides the JSON logs: TensorBoard, the terminal, and users' own loggers."""
