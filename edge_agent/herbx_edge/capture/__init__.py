"""Where frames come from: the camera, and the inbox folder."""
