from herbx_vision.wording import *  # noqa: F403
